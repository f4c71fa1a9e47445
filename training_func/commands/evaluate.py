"""evaluate: prints the scores of models, runs and files of translations."""

from dragoman.training_func.evaluation.comparison import format_results_table
from dragoman.training_func.evaluation_api import evaluate_systems
from dragoman.utils.config.schema import Config
from dragoman.utils.logging import print_result


def execute_command(config: Config) -> None:
    result = evaluate_systems(config)
    print_result(format_results_table(result["systems"], result["sentences"]), result, config.json)
