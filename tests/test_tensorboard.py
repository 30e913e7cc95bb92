"""What TensorBoard's own backend serves for a run."""

from helpers import train
from tensorboard import context
from tensorboard.backend.event_processing import data_provider, plugin_event_multiplexer
from tensorboard.plugins.hparams import metadata

import zoo


def shown_hyperparameters(run):
    runs = plugin_event_multiplexer.EventMultiplexer().AddRunsFromDirectory(str(run)).Reload()
    provider = data_provider.MultiplexerDataProvider(runs, str(run))
    (tags,) = provider.list_tensors(
        context.RequestContext(), experiment_id="", plugin_name=metadata.PLUGIN_NAME
    ).values()
    content = tags[metadata.SESSION_START_INFO_TAG].plugin_content
    return metadata.parse_session_start_info_plugin_data(content).hparams


def test_the_hyperparameters_follow_a_resume():
    run = train(steps=20)
    assert shown_hyperparameters(run)["steps"].number_value == 20
    assert shown_hyperparameters(zoo.resume(run, steps=30))["steps"].number_value == 30
