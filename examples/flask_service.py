"""A web service that classifies images with a compiled DenseNet-121.

python examples/flask_service.py
curl -F file=@kitten.jpg http://127.0.0.1:5000/predict
"""

from typing import Any

import flask
import torch
import torchvision
from PIL import Image

import kerf

IMAGENET = torchvision.models.DenseNet121_Weights.IMAGENET1K_V1


def create_app(network: Any) -> Any:
    # Flask's threads share it. Each call has working memory of its own, and releases the GIL.
    model = kerf.compile(network, example_inputs=(torch.zeros(1, 3, 224, 224),))
    prepare = IMAGENET.transforms()

    def predict() -> tuple[dict[str, object], int]:
        try:
            image = Image.open(flask.request.files["file"]).convert("RGB")
        except OSError:
            return {"error": "the file is not an image"}, 400
        probability, best = model(prepare(image)[None])[0].softmax(0).max(0)
        return {"class": IMAGENET.meta["categories"][best], "probability": float(probability)}, 200

    app = flask.Flask(__name__)
    app.add_url_rule("/predict", view_func=predict, methods=["POST"])
    return app


if __name__ == "__main__":
    create_app(torchvision.models.densenet121(weights=IMAGENET).eval()).run()
