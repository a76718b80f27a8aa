"""Real inputs for the pretrained models, from files that come with installed packages.

Images are crops of the two photographs of scikit-learn, `china.jpg` by danielbuechele and
`flower.jpg` by vultilion (both CC BY 2.0), and of matplotlib's portrait of Grace Hopper. Texts are
passages of Python's language reference.
"""

from collections.abc import Callable
from pydoc_data.topics import topics

import numpy as np

from models import BERT, TOKEN_INPUTS, Tensors

Source = Callable[[int, int], list[Tensors]]
"""From a count and a seed to that many inputs."""
IMAGENET = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


def photographs(mean: object, deviation: object) -> Source:
    def draw(count: int, seed: int) -> list[Tensors]:
        import matplotlib.cbook
        from PIL import Image
        from sklearn.datasets import load_sample_images

        portrait = matplotlib.cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)
        photos = [*map(Image.fromarray, load_sample_images().images), Image.open(str(portrait))]
        random, inputs = np.random.default_rng(seed), []
        for number in range(count):
            photo = photos[number % len(photos)]
            side = int(random.integers(160, min(photo.size)))
            left, top = (int(random.integers(0, extent - side + 1)) for extent in photo.size)
            crop = photo.crop((left, top, left + side, top + side)).resize((224, 224))
            pixels = (np.asarray(crop)[:, :: random.choice([1, -1])] / 255 - mean) / deviation
            inputs.append({"image": np.ascontiguousarray(pixels.transpose(2, 0, 1)[None], "f")})
        return inputs

    return draw


def passages(count: int, seed: int, length: int = 128) -> list[Tensors]:
    """Each has from half of `length` to all of it, and is padded. MiniLM has BERT's vocabulary."""
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(BERT)
    words = [word for text in topics.values() for word in text.split() if word.isalpha()]
    random, inputs = np.random.default_rng(seed), []
    for first in random.integers(0, len(words) - length, count):
        text = " ".join(words[first : first + random.integers(length // 2, length)])
        encoded = tokenizer(text, padding="max_length", truncation=True, max_length=length)
        inputs.append({name: np.array([encoded[name]], np.int64) for name in TOKEN_INPUTS})
    return inputs


SOURCES: dict[str, Source] = {
    "resnet18": photographs(*IMAGENET),
    "resnet50": photographs(*IMAGENET),
    "bert_base": passages,
    "minilm": passages,
    "vit_base": photographs(0.5, 0.5),
}
