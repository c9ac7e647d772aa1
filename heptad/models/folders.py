"""A trained model as a folder: the model, and its report for people and for programs."""

from pathlib import Path

import msgspec

from heptad.errors import BadRequest
from heptad.models.evaluation import Evaluation, Trained, as_html

MODEL_FILE, REPORT_FILE, FIGURES_FILE = "model.npz", "report.html", "report.json"


def write_folder(folder: Path, trained: Trained) -> None:
    """Each file appears whole or not at all."""
    files = {
        MODEL_FILE: trained.model,
        FIGURES_FILE: msgspec.json.encode(trained.evaluation),
        REPORT_FILE: as_html(trained.evaluation).encode(),
    }
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, data in files.items():
            (folder / f"{name}.new").write_bytes(data)
        for name in files:
            (folder / f"{name}.new").replace(folder / name)
    except OSError as error:
        raise BadRequest(f"{folder} cannot be written: {error.strerror}. Choose another --out.") from None


def read_model(folder: Path) -> tuple[bytes, str]:
    """Its bytes, and its name for messages."""
    return _read(folder / MODEL_FILE), str(folder / MODEL_FILE)


def read_evaluation(folder: Path) -> Evaluation:
    try:
        return msgspec.json.decode(_read(folder / FIGURES_FILE), type=Evaluation)
    except (msgspec.MsgspecError, UnicodeError) as error:
        raise BadRequest(f"{folder / FIGURES_FILE} is damaged: {error}. Copy it again, or train anew.") from None


def _read(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except OSError as error:
        raise BadRequest(f"{file} cannot be read: {error.strerror}. Name a folder that `heptad train` wrote.") from None
