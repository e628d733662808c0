import pytest

from mlflow_imbalance.redaction import redact


@pytest.mark.parametrize(
    "template",
    [
        "postgresql://ml:{}@db:5432/mlflow",
        "https://{}@git.example/team/project.git",
        "redis://:{}@cache",
        "https://blob.example/t.csv?sv=2024&sig={}&sp=r",
        "https://bucket.example/t.csv?X-Amz-Signature={}",
        "mysql://db/mlflow?user=ml&password={}",
        "mssql+pyodbc:///?odbc_connect=UID%3Dml%3BPWD%3D{}",
        "cannot reach 'http://ml:{}@host/api': refused, so write to me@example.org",
        '{{"uri": "https://host/t.csv?access_token={}"}}',
    ],
)
def test_only_the_secret_is_hidden(template):
    assert redact(template.format("s3cret")) == template.format("***")
    assert redact(template.format("***")) == template.format("***")


@pytest.mark.parametrize("password", ["p@ss", "p/ss", "p:s#s?", "1234", "12/ab", "p%40ss"])
def test_a_password_need_not_be_escaped(password):
    assert redact(f"postgresql://ml:{password}@db/mlflow") == "postgresql://ml:***@db/mlflow"


def test_a_name_may_be_an_email_address():
    assert (
        redact("postgresql://ml@corp.example:s3cret@db/x")
        == "postgresql://ml@corp.example:***@db/x"
    )


@pytest.mark.parametrize(
    "text",
    [
        "models:/fraud@champion",
        "sqlite:///C:/data/a@b.db",
        "http://127.0.0.1:5000/#/models/fraud@champion",
        "http://127.0.0.1:5000/#/experiments/1?viewStateShareKey=abc",
        "abfss://container@account.example/t.parquet",
        "postgresql://ml@db:5432/mlflow",
    ],
)
def test_other_text_is_untouched(text):
    assert redact(text) == text
