from ._hsmm import *  # noqa: F403
from ._inference import *  # noqa: F403
from ._model import *  # noqa: F403
from ._molt import *  # noqa: F403
from ._track import *  # noqa: F403

__version__: str
