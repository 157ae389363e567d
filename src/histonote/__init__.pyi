# The public API. Each name is imported from its module on first use.

from .assembly.building import build_cohort as build_cohort
from .errors import HistonoteError as HistonoteError
from .errors import InputError as InputError
from .evaluation.ablation import AblateResult as AblateResult
from .evaluation.ablation import AblationTrial as AblationTrial
from .evaluation.auditing import AuditResult as AuditResult
from .evaluation.auditing import audit as audit
from .evaluation.figures import Estimate as Estimate
from .evaluation.figures import Figures as Figures
from .evaluation.findings import AuditFinding as AuditFinding
from .evaluation.results import EvaluateResult as EvaluateResult
from .evaluation.results import GroupFigures as GroupFigures
from .evaluation.results import Mistake as Mistake
from .evaluation.scoring import evaluate as evaluate
from .labels import Label as Label
from .mil.training import TrainResult as TrainResult
from .mil.training import train as train
from .prediction import Prediction as Prediction
from .reports.labelling import label as label
from .reports.labelling import label_text as label_text
from .review.server import serve_review as serve_review
from .scheme import load_scheme as load_scheme
from .slides.extraction import ExtractResult as ExtractResult
from .slides.extraction import extract as extract
from .slides.fetching import FetchedModel as FetchedModel
from .slides.fetching import FetchResult as FetchResult
from .slides.fetching import fetch as fetch
from .slides.status import SlideResult as SlideResult
from .slides.status import SlideStatus as SlideStatus
from .text.detection import find_headings as find_headings
from .text.detection import find_sections as find_sections
from .text.detection import sections as sections
from .text.headings import Heading as Heading
from .text.scoring import evaluate_tagger as evaluate_tagger
from .text.tagger.bert.training import train_tagger as train_tagger
from .text.titles.survey import titles as titles
from .workflows.ablation import ablate as ablate
from .workflows.chain.result import Disagreement as Disagreement
from .workflows.chain.result import RunResult as RunResult
from .workflows.chain.running import run as run
from .workflows.demo.running import demo as demo
from .workflows.inference import PredictResult as PredictResult
from .workflows.inference import predict as predict

__version__: str
