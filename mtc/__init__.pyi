from .engine.engine import Engine as Engine
from .engine.engine import current_engine as current_engine
from .language.functions import flow as flow
from .language.functions import per_worker as per_worker
from .language.functions import task as task
from .language.future import Future as Future
from .language.future_array import FutureArray as FutureArray
from .language.future_array import gather as gather
from .language.kernels import kernel as kernel
from .language.scope import stage as stage
from .language.waiting import as_completed as as_completed
from .language.waiting import wait as wait
from .model.errors import CommandFailed as CommandFailed
from .model.errors import CompileError as CompileError
from .model.errors import DependencyFailed as DependencyFailed
from .model.errors import DeviceFault as DeviceFault
from .model.errors import Disagreement as Disagreement
from .model.errors import Error as Error
from .model.errors import JournalError as JournalError
from .model.errors import SiteError as SiteError
from .model.errors import TaskTimeout as TaskTimeout
from .model.errors import WorkflowFailed as WorkflowFailed
from .model.faults import Faults as Faults
from .node.context import array_module as array_module

__version__: str
