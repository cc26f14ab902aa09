"""Makes a front end and trains a network that hears four words. Run it as `python -m examples.words.train`.

Every recording is spoken by the synthesiser eSpeak NG (`apt install espeak-ng`), so the network knows no human voice.
"""

import io
import subprocess
import wave
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from scipy.signal import resample_poly

from examples.digits.train import Array, logits, quantize, train

HERE = Path(__file__).parent
RATE, FRAME, STEP, BANDS, WINDOW = 16_000, 512, 320, 24, 40
WORDS = ["yes", "no", "go", "stop"]
OTHER_WORDS = ["up", "down", "left", "right", "one", "two", "three", "hello", "please", "water", "seven", "light"]
VOICES = ["en-us", "en-gb", "en-gb-scotland", "en-029"]
VARIANTS, HELD_OUT_VARIANTS = ["m1", "m2", "m3", "m5", "m6", "f1", "f2", "f3", "f5"], ["m4", "f4"]

FRONT = f"""
<ir_version: 8, opset_import: ["": 18]>
features (int16[1, {FRAME}, 1] sound) => (float[1, 1, {BANDS}] bands)
<int64 frame = {{{FRAME}}}, int64 count = {{{BANDS}}}, int64 rate = {{{RATE}}}, float low = {{200}},
 float high = {{7000}}, int64[1] parts = {{3}}, float floor = {{1e6}}, float offset = {{13.8}}, float range = {{14}}>
{{
    samples = Cast<to = 1>(sound)
    window = HannWindow(frame)
    spectrum = STFT(samples, frame, window)
    power = ReduceSumSquare<keepdims = 0>(spectrum, parts)
    bank = MelWeightMatrix(count, frame, rate, low, high)
    energies = MatMul(power, bank)
    raised = Add(energies, floor)
    levels = Log(raised)
    lowered = Sub(levels, offset)
    bands = Div(lowered, range)
}}
"""

rng = np.random.default_rng(0)


def speak(word: str, variants: list[str]) -> Array:
    voice = f"{rng.choice(VOICES)}+{rng.choice(variants)}"
    command = ["espeak-ng", "--stdout", f"-v{voice}", f"-s{rng.integers(140, 200)}", f"-p{rng.integers(30, 70)}", word]
    with wave.open(io.BytesIO(subprocess.check_output(command))) as file:
        sound = resample_poly(np.frombuffer(file.readframes(10 * RATE), "<i2").astype(float), RATE, file.getframerate())
    loud = np.flatnonzero(np.abs(sound) > 200)
    return sound[loud[0] : loud[-1]] * rng.uniform(0.1, 0.9)


def in_a_room(sound: Array) -> Array:
    return (sound + rng.normal(0, rng.uniform(0, 150), len(sound))).clip(-32768, 32767).astype(np.int16)


def examples(front: onnxruntime.InferenceSession, count: int, variants: list[str]) -> tuple[Array, Array]:
    """A word counts for a fifth of a second after it has ended. Before and after, and any other, is class 0."""
    windows, labels = [], []
    for word in rng.choice([*WORDS * 6, *OTHER_WORDS], count):
        spoken = speak(word, variants)
        sound = in_a_room(np.pad(spoken, (WINDOW * STEP + rng.integers(STEP), WINDOW * STEP + FRAME)))
        frames = np.lib.stride_tricks.sliding_window_view(sound, FRAME)[::STEP]
        bands = np.concatenate([front.run(None, {"sound": frame.reshape(1, -1, 1)})[0] for frame in frames])
        end, label = WINDOW + len(spoken) // STEP, WORDS.index(word) + 1 if word in WORDS else 0
        early, late = rng.integers(WINDOW, max(end - 8, WINDOW + 1), 2), rng.integers(end + 22, len(bands), 2)
        for last, answer in [*((n, label) for n in end + rng.integers(10, size=3)), *((n, 0) for n in (*early, *late))]:
            windows.append(bands[last - WINDOW : last].clip(0, 1))
            labels.append(answer)
    return np.array(windows), np.array(labels)


def main() -> None:
    onnx.save(onnx.parser.parse_model(FRONT), HERE / "features.onnx")
    front = onnxruntime.InferenceSession(HERE / "features.onnx")
    (windows, labels), (held_out, answers) = examples(front, 700, VARIANTS), examples(front, 100, HELD_OUT_VARIANTS)
    shapes = [(24, 5, 1, BANDS), (24, 5, 1, 24), (24, 5, 1, 24), (len(WORDS) + 1, WINDOW - 12, 1, 24)]
    layers = train(windows, labels, shapes, np.linspace(0.05, 0.002, 10))
    names = ["bands", "tones", "sounds", "syllables", "logits", "word"]
    (HERE / "words.tflite").write_bytes(quantize(layers, windows[:1000], names))
    (HERE / "words.txt").write_text("\n".join(["-", *WORDS, ""]))
    sentence = [np.pad(speak(word, HELD_OUT_VARIANTS), (RATE // 4, RATE // 4)) for word in ("go", "left", "stop")]
    with wave.open(str(HERE / "go-left-stop.wav"), "wb") as file:
        file.setparams((1, 2, RATE, 0, "NONE", ""))
        file.writeframes(in_a_room(np.concatenate(sentence)).astype("<i2").tobytes())
    accuracy = np.mean(logits(layers, held_out).argmax(-1).ravel() == answers)
    print(f"float accuracy on {len(answers)} windows of held-out voices: {accuracy:.1%}")


if __name__ == "__main__":
    main()
