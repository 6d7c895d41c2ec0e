"""The styles and scripts. A browser may keep them, since their path changes when they do."""

from hashlib import sha256
from pathlib import Path

from starlette.responses import Response
from starlette.staticfiles import StaticFiles
from starlette.types import Scope

_FOLDER = Path(__file__).with_name("static")
_DIGEST = sha256(b"".join(file.read_bytes() for file in sorted(_FOLDER.glob("*.*")))).hexdigest()

PATH = f"static/{_DIGEST[:12]}"


class Assets(StaticFiles):
    """To be mounted at `PATH`."""

    def __init__(self) -> None:
        super().__init__(directory=_FOLDER)

    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        response.headers["Cache-Control"] = "private, max-age=31536000, immutable"
        return response
