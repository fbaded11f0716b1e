"""What the supervisor tells the workers to serve, through the file serving.json."""

from msgspec import Struct

from adrank.io.state import State

_FILE = "serving.json"


class Deployment(Struct):
    """The files hold the ads as of `generation` and the transaction `seq`."""

    files: dict[str, str] = {}  # by model; a second one is the challenger
    share: float = 0.0
    experiment: str = ""
    generation: int = 0
    seq: int = 0


def published(state: State) -> Deployment:
    return state.read(_FILE, Deployment) if (state.folder / _FILE).exists() else Deployment()


def publish(state: State, deployment: Deployment) -> None:
    state.write(_FILE, deployment)
