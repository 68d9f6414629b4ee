"""What an ONNX model costs, where it will run, and whether a change helped.

Each command is a function here that returns a frozen report. Plugins import `onnxlens.api` instead.
"""

from typing import TYPE_CHECKING

from onnxlens._lazy import lazy_exports

if TYPE_CHECKING:
    from onnxlens.analysis.advice_report import AdviceReport as AdviceReport
    from onnxlens.analysis.advise import advise as advise
    from onnxlens.analysis.annotate import AnnotateReport as AnnotateReport
    from onnxlens.analysis.annotate import annotate as annotate
    from onnxlens.analysis.check import check as check
    from onnxlens.analysis.check_report import CheckReport as CheckReport
    from onnxlens.analysis.cost import cost as cost
    from onnxlens.analysis.cost_report import CostReport as CostReport
    from onnxlens.analysis.diff import diff as diff
    from onnxlens.analysis.diff_report import DiffReport as DiffReport
    from onnxlens.analysis.full_report import FullReport as FullReport
    from onnxlens.analysis.full_report import report as report
    from onnxlens.analysis.partition import partition as partition
    from onnxlens.analysis.partition_report import PartitionReport as PartitionReport
    from onnxlens.analysis.plugins import PluginsReport as PluginsReport
    from onnxlens.analysis.plugins import plugins as plugins
    from onnxlens.analysis.series import Comparison as Comparison
    from onnxlens.analysis.series import SweepReport as SweepReport
    from onnxlens.analysis.series import compare as compare
    from onnxlens.analysis.series import sweep as sweep
    from onnxlens.analysis.transform import transform as transform
    from onnxlens.analysis.transform_report import TransformReport as TransformReport
    from onnxlens.analysis.transform_report import VerificationError as VerificationError
    from onnxlens.errors import ModelError as ModelError
    from onnxlens.errors import OnnxLensError as OnnxLensError
    from onnxlens.errors import PluginError as PluginError
    from onnxlens.errors import PluginWarning as PluginWarning
    from onnxlens.errors import SizeError as SizeError
    from onnxlens.errors import UsageError as UsageError
    from onnxlens.registry import Registry as Registry
    from onnxlens.reporting import Report as Report
else:
    __all__, __getattr__ = lazy_exports(
        __name__,
        {
            "analysis.advice_report": "AdviceReport",
            "analysis.advise": "advise",
            "analysis.annotate": "annotate AnnotateReport",
            "analysis.check": "check",
            "analysis.check_report": "CheckReport",
            "analysis.diff": "diff",
            "analysis.diff_report": "DiffReport",
            "analysis.full_report": "report FullReport",
            "analysis.cost": "cost",
            "analysis.cost_report": "CostReport",
            "analysis.partition": "partition",
            "analysis.partition_report": "PartitionReport",
            "analysis.plugins": "plugins PluginsReport",
            "analysis.series": "compare sweep Comparison SweepReport",
            "analysis.transform": "transform",
            "analysis.transform_report": "TransformReport VerificationError",
            "errors": "OnnxLensError ModelError SizeError UsageError PluginError PluginWarning",
            "registry": "Registry",
            "reporting": "Report",
        },
    )
