from heptad.models.bundle import Bundle, pack
from heptad.models.evaluation import Evaluation, Trained
from heptad.models.registry import add_version
from heptad.models.router.features import FEATURES


def test_a_tenants_admin_lists_promotes_and_rolls_back_its_own_models(stack, acme, new_tenant):
    trained = Trained(pack("router", FEATURES, Bundle({}, b"", {})), Evaluation("router", "<b>Good.", 0.9, {}, []))
    stack.call(add_version(stack.store, acme.name, "*", trained, None, "a test"))
    other, base = new_tenant(), "/v1/learned-models"

    assert other.send("GET", base).json() == {"items": []}
    assert other.send("POST", f"{base}/router/promote", json={"version": 1}).status_code == 404
    for path in ("router/2", "router/x", "oracle/1"):
        assert acme.send("GET", f"{base}/{path}/report").status_code == 404
    assert "&lt;b&gt;Good." in acme.send("GET", f"{base}/router/1/report").text

    assert acme.send("POST", f"{base}/router/promote", json={"version": 1}).status_code == 200
    assert [(each["version"], each["in_service"]) for each in acme.send("GET", base).json()["items"]] == [(1, True)]
    assert other.send("POST", f"{base}/router/rollback", json={}).status_code == 409
    assert acme.send("POST", f"{base}/router/rollback", json={}).json() == {"in_service": None}
