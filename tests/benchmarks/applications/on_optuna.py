"""An optuna worker. A request is one trial."""

import os

import optuna

optuna.logging.set_verbosity(optuna.logging.CRITICAL)
_URL = os.environ["DATABASE_URL"]


def create_tables():
    optuna.create_study(study_name="study", storage=optuna.storages.RDBStorage(_URL))


def boot():
    ready = optuna.storages.RDBStorage(
        _URL, skip_table_creation=True, skip_compatibility_check=True
    )
    sampler = optuna.samplers.RandomSampler(0)
    return optuna.load_study(study_name="study", storage=ready, sampler=sampler)


def request(study):
    study.optimize(lambda trial: 1.0, n_trials=1)
