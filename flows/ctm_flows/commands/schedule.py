"""`ctm schedule`."""

import hashlib
import re
from argparse import Namespace
from datetime import timedelta
from zoneinfo import available_timezones

from prefect.deployments.runner import EntrypointType
from prefect.schedules import Cron, Interval, Schedule

from ctm_flows import server
from ctm_flows.commands.options import cluster_for, given, stem
from ctm_flows.flows import refresh_analysis
from ctm_flows.terminal import say
from ctm_pipeline import prepare
from ctm_pipeline.base.section import resolve_location
from ctm_pipeline.jobs.series import POINTER, Series
from ctmcore.base.errors import InputError

MAX_INTERVAL = 366 * 24 * 3600


def schedule(arguments: Namespace) -> None:
    when = _when(arguments)
    if arguments.name is not None and not re.fullmatch(r"[\w-]{1,100}", arguments.name):
        raise InputError("--name may hold only letters, digits, '_' and '-'.")
    if not server.configured_url():
        raise InputError(
            "A schedule needs a Prefect server. Start one, and name it:\n"
            "  prefect server start --host 127.0.0.1 --analytics-off\n"
            "  export PREFECT_API_URL=http://127.0.0.1:4200/api"
        )
    cluster_for(arguments, prepare(arguments.analysis, None).analysis.cluster)
    server.check_server()
    series = Series.open(arguments.out or f"runs/{stem(arguments.analysis)}-scheduled")

    name = arguments.name or _default_name(arguments.analysis, series)
    say(f"Serving {refresh_analysis.name}/{name}. Stop it with Ctrl-C.")
    say(f"{series.root / POINTER} names the latest result.")
    refresh_analysis.serve(
        name,
        schedule=when,
        # Runs start in another process, perhaps in another directory.
        parameters={
            "analysis": resolve_location(arguments.analysis),
            "out": series.root.url,
            **given(arguments, "workers", "address"),
        },
        limit=1,
        print_starting_message=False,
        entrypoint_type=EntrypointType.MODULE_PATH,
    )


def _when(arguments: Namespace) -> Schedule:
    if arguments.timezone not in available_timezones():
        raise InputError(f"--timezone: {arguments.timezone!r} is not a name like Europe/Zurich.")
    if arguments.interval is not None:
        if arguments.interval > MAX_INTERVAL:
            raise InputError(f"--interval is at most {MAX_INTERVAL:,} seconds, which is a year.")
        return Interval(timedelta(seconds=arguments.interval), timezone=arguments.timezone)
    try:
        return Cron(arguments.cron, timezone=arguments.timezone)
    except ValueError:
        raise InputError(
            f"--cron: {arguments.cron!r} is not a cron expression. It has five fields (minute, "
            'hour, day, month, weekday): "0 2 * * *" is every night at two.'
        ) from None


def _default_name(analysis: str, series: Series) -> str:
    """Unique to the folder of runs, since a deployment replaces any other of the same name."""
    readable = re.sub(r"[^\w-]+", "-", stem(analysis))
    return f"{readable}-{hashlib.sha256(series.root.url.encode()).hexdigest()[:6]}"
