import pytest

from tests.cloud.services import PARENT
from tests.serve.test_serving import save_model
from woodlot import notices
from woodlot.data.read import vertex
from woodlot.errors import InputError, TransientError, WoodlotError
from woodlot.models.loading import locate
from woodlot.schemas.stages.register import Upload
from woodlot.serve.vertex import Publisher, calls

pytestmark = pytest.mark.slow
LIVE = f"{PARENT}/endpoints/live"
WHERE = {"project": "shop", "location": "europe-west4", "staging": "gs://bucket/m"}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return [locate(save_model(tmp_path_factory.mktemp("model"), trees)) for trees in (1, 2, 3)]


@pytest.fixture
def publish(platform, storage, images, models):
    def publish(number, **changes):
        options = {"serving_image": images.name, **WHERE, **changes}
        publisher = Publisher(Upload(model="m", name="m", **options), models[number])
        with notices.collect():
            publisher.upload()
            publisher.record([], ["gs://bucket/a.csv"], publisher.deploy("live"))
        return publisher.model_name

    return publish


def get_traffic(platform):
    endpoint = platform.resources[LIVE]
    return {
        deployment.model: endpoint.traffic_split.get(deployment.id, 0)
        for deployment in endpoint.deployed_models
    }


@pytest.mark.parametrize("conflict", ["FAILED_PRECONDITION", "ABORTED", "ALREADY_EXISTS"])
def test_lost_answers_make_no_duplicate_and_the_model_ends_with_the_traffic(
    platform, publish, conflict
):
    platform.lose_answers, platform.busy = True, (conflict, platform.busy[1])
    old = publish(0)
    assert get_traffic(platform) == {publish(0): 100}
    new = publish(1)
    assert get_traffic(platform) == {old: 0, new: 100}
    publish(0, keep=0)
    assert get_traffic(platform) == {old: 100}
    kinds = ("models", "artifacts", "executions")
    assert [len(platform.list_resources(kind)) for kind in kinds] == [2, 4, 4]


def test_only_the_model_that_served_last_stays_and_never_anothers_is_undeployed(platform, publish):
    first, second = publish(0), publish(1)
    platform.resources[LIVE].deployed_models.add(id="7", model="theirs", display_name="m")
    publish(0)
    assert get_traffic(platform) == {first: 100, second: 0, "theirs": 0}
    third = publish(2)
    assert get_traffic(platform) == {first: 0, third: 100, "theirs": 0}
    publish(2)
    assert get_traffic(platform) == {first: 0, third: 100, "theirs": 0}


@pytest.mark.parametrize("lose_answers", [False, True])
@pytest.mark.parametrize("status", ["ABORTED", "FAILED_PRECONDITION"])
def test_a_failed_deployment_gives_googles_reason_and_changes_nothing(
    platform, publish, status, lose_answers
):
    before = {publish(0): 0, publish(1): 100}
    platform.lose_answers = lose_answers
    platform.deployments_fail_with = (status, "Model server exited unexpectedly.")
    with pytest.raises(WoodlotError, match="could not deploy.*Model server exited unexpectedly"):
        publish(2)
    assert get_traffic(platform) == before


def test_polling_outlasts_dropped_connections_and_a_new_run_takes_up_after_an_outage(
    platform, publish, monkeypatch
):
    dropped = ("GetOperation", "UNAVAILABLE", "Socket closed")
    platform.failures = [dropped] * 3
    old = publish(0)
    assert not platform.failures
    monkeypatch.setattr(
        vertex,
        "create_retry_policy",
        lambda original=vertex.create_retry_policy: original().with_timeout(0),
    )
    platform.failures = [dropped]
    with pytest.raises(TransientError, match="kept failing.*Socket closed"):
        publish(1)
    new = publish(1)
    assert get_traffic(platform) == {old: 0, new: 100}


def test_a_conflict_that_never_ends_is_no_success(platform, publish, monkeypatch):
    publish(0)
    monkeypatch.setattr(calls, "OPERATION_SECONDS", 2)
    monkeypatch.setattr(calls, "POLL_SECONDS", 0.05)
    platform.failures = [("DeployModel", "ABORTED", "Too much contention.")] * 1000
    with pytest.raises(WoodlotError, match="yet to deploy.*Too much contention"):
        publish(1)


def test_a_new_image_under_the_same_name_is_a_new_model(platform, publish, images):
    old, first_digest = publish(0), images.digest
    images.built += 1
    new = publish(0)
    assert get_traffic(platform) == {old: 0, new: 100}
    assert platform.resources[new].container_spec.image_uri == f"{images.name}@{images.digest}"
    (variable,) = platform.resources[new].container_spec.env
    assert (variable.name, variable.value) == ("WOODLOT_AUTH_PROXY", "1")
    assert publish(0, serving_image=f"{images.name}@{first_digest}") == old
    assert not any("Authorization" in request.headers for request in images.requests)
    with pytest.raises(InputError, match="does not exist"):
        publish(0, serving_image=f"{images.name}:v2")
    with pytest.raises(InputError, match="not in Artifact Registry"):
        publish(0, serving_image="woodlot:latest")
