#!/bin/bash
# The driver, as a small job that submits the workers' jobs. From the repository's root, in an
# environment that holds ctmflow and dask-jobqueue:  sbatch infra/slurm/driver.sbatch
#
# A job that is preempted or submitted again resumes from the blocks already finished.

#SBATCH --job-name=ctm-driver
#SBATCH --cpus-per-task=1
#SBATCH --mem=4G
#SBATCH --time=12:00:00
#SBATCH --requeue
#SBATCH --signal=B:TERM@120

# With exec, the signal reaches ctm, which cancels its workers' jobs before time runs out.
exec ctm run infra/slurm/bmi.toml --out runs/bmi-slurm
