from rnd.environments.contract import EnvSettings
from rnd.environments.factory import make_environment
from rnd.util.config.schema import Config


def make(env_name, **settings):
    return make_environment(Config(env_name=env_name, **settings).section(EnvSettings))
