"""Speaks, with a Piper voice as it is published. The model draws noise, so no two runs are alike.

python examples/speak.py OUTPUT.wav [PHONEMES]
"""

import json
import sys
from pathlib import Path

import numpy as np
import scipy.io.wavfile
from huggingface_hub import hf_hub_download

import kerf

VOICES, VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
PHONEMES = "ɡʊd mˈɔːɹnɪŋ, ðə wˈɛðɚ ɪz vˈɛɹi nˈaɪs tədˈeɪ."  # noqa: RUF001


def main(output: str, phonemes: str = PHONEMES) -> None:
    voice = json.loads(Path(hf_hub_download(VOICES, f"{VOICE}.json")).read_bytes())
    # The voice was trained with a start, an end, and a pause between all phonemes.
    ids = [voice["phoneme_id_map"][phoneme][0] for phoneme in "_".join(f"^{phonemes}$")]
    scales = [voice["inference"][key] for key in ("noise_scale", "length_scale", "noise_w")]
    model = kerf.compile(hf_hub_download(VOICES, VOICE))
    samples = model([ids], [len(ids)], np.array(scales, np.float32))
    scipy.io.wavfile.write(output, voice["audio"]["sample_rate"], samples.ravel())


if __name__ == "__main__":
    main(*sys.argv[1:])
