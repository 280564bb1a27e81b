import pytest

from preceptor.core.errors import InvalidInput
from preceptor_service.settings import Settings


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("PRECEPTOR_DATABASE_URL", "mysql://user:secret@host/db"),
        ("PRECEPTOR_DATABASE_URL", "postgresql://user:secret/more@host/db"),
        ("PRECEPTOR_DATABASE_URL", "postgresql://user:secret%zz@host/db"),
        ("PRECEPTOR_DATABASE_URL", "postgresql://user:my@secret@host/db"),
        ("PRECEPTOR_DATABASE_URL", "postgresql://user:secret@one:5432,two:99999/db"),
        ("PRECEPTOR_REDIS_URL", "redis://:secret@host:99999"),
        ("PRECEPTOR_REDIS_URL", "redis+sentinel://:secret@host"),
        ("PRECEPTOR_CORS_ORIGINS", "*"),
        ("PRECEPTOR_KEY_RATE", "many"),
    ],
)
def test_a_bad_setting_is_named_and_no_password_is_shown(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(InvalidInput, match=name) as refusal:
        Settings.load()
    assert "secret" not in refusal.value.message


@pytest.mark.parametrize(
    ("name", "url", "parameter"),
    [
        ("PRECEPTOR_DATABASE_URL", "postgresql://user:secret@host/db?ssl_mode=require", "ssl_mode"),
        (
            "PRECEPTOR_DATABASE_URL",
            "postgresql://user:secret@host/db?connect_timeout=soon",
            "connect_timeout",
        ),
        ("PRECEPTOR_REDIS_URL", "redis://:secret@host?ssl=true", "ssl"),
        ("PRECEPTOR_REDIS_URL", "redis://:secret@host?ssl_cert_reqs=required", "ssl_cert_reqs"),
        ("PRECEPTOR_REDIS_URL", "rediss://:secret@host?db=first", "db"),
    ],
)
def test_a_parameter_that_cannot_be_honoured_is_refused_by_name(monkeypatch, name, url, parameter):
    monkeypatch.setenv(name, url)
    with pytest.raises(InvalidInput, match=f"{name}.* {parameter} ") as refusal:
        Settings.load()
    assert "secret" not in refusal.value.message


def test_the_urls_of_managed_servers_are_accepted():
    postgres = "postgres://u:p@one:5432,[::1]:5433/db?channel_binding=require&sslrootcert=system&keepalives=1"
    redis = "rediss://u:p@host:6380/2?ssl_cert_reqs=required"
    settings = Settings(database_url=postgres, redis_url=redis)
    assert (settings.database_url, settings.redis_url) == (postgres, redis)
