"""Writes down up to 30 seconds of English speech, with Whisper.

python examples/speak.py speech.wav
python examples/transcribe.py speech.wav
"""

import sys
from typing import Any

import numpy as np
import scipy.io.wavfile
import scipy.signal
import transformers

from encoder_decoder import Generator

NAME, RATE = "openai/whisper-tiny", 16000
TASK = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]


def features_of(path: str, processor: Any) -> Any:
    """Of a file with one channel."""
    rate, samples = scipy.io.wavfile.read(path)
    samples = scipy.signal.resample_poly(samples / np.abs(samples).max(), RATE, rate)
    return processor(samples, sampling_rate=RATE, return_tensors="pt").input_features


def main(path: str) -> None:
    processor = transformers.AutoProcessor.from_pretrained(NAME, clean_up_tokenization_spaces=False)
    model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(NAME)
    tokenizer, features = processor.tokenizer, features_of(path, processor)
    tokens = Generator(model, features, has_any_length=False).generate(
        features, tokenizer.convert_tokens_to_ids(TASK), tokenizer.eos_token_id
    )
    print(tokenizer.decode(tokens, skip_special_tokens=True).strip())


if __name__ == "__main__":
    main(sys.argv[1])
