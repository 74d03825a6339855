"""What the fork server loads on behalf of all local workers. See head_start.py."""

from importlib import import_module

from ctm_flows.head_start import importing

with importing():
    from ctmcore.compilation import has_cached_kernels, warm_up

    for module in ("jobs.job", "jobs.prediction", "report"):
        import_module(f"ctm_pipeline.{module}")
    # Compiling is left to a worker, since the command can report on a worker, and can stop it.
    if has_cached_kernels():
        warm_up()
