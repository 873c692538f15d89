"""The gateway gives the operator the same file, and an owner nothing that the app wrote."""

from urllib.parse import quote

from strands_belay.gateway import Caller
from tests.gateway.support import serving
from tests.replay import app
from tests.replay.conftest import exported
from tests.support import eventually


def identify(connection):
    user = connection.headers.get("x-user")
    return Caller(user) if user else Caller.operator()


async def test_labels_requests_times_and_the_export(env):
    ann, body = {"x-user": "ann"}, {"agent": "a", "prompt": "go", "labels": {"order": "1&2"}}
    agents = {"a": lambda: app.support(asks=False)}
    async with env.worker(agents) as belay, serving(belay, identify=identify) as http:
        id = (await http.post("/runs", json=body, headers=ann)).json()["id"]
        await (run := belay.as_owner("ann").get(id)).result()

        async def listed(label):
            return (await http.get("/runs", params={"label": label})).json()["runs"]

        [row] = await eventually(lambda: listed("order=1&2"))
        assert row["labels"] == body["labels"] and not await listed("order=1")
        assert (await http.get("/runs?label=order")).status_code == 422
        own, whole = f"/runs/{id}", f"/runs/{quote(row['id'], safe='')}"
        download = await http.get(f"{whole}/export")
        assert download.text == (await exported(env, run)).text()
        assert download.headers["content-disposition"].endswith(f"{id}.json")
        assert (await http.get(f"{whole}/steps/1")).json()["system_prompt"] == app.PROMPT
        timeline = (await http.get(f"{whole}/timeline")).json()
        assert [it["kind"] for it in timeline["spans"]] == ["model", "tool"] * 2 + ["model"]
        assert timeline["attempts"][0]["worker"] == env.client.identity
        assert (await http.get(f"{own}/export", headers=ann)).status_code == 403
        for path in ("steps/1", "timeline"):
            seen = (await http.get(f"{own}/{path}", headers=ann)).raise_for_status().text
            assert "refunds" not in seen and env.client.identity not in seen
