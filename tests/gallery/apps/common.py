"""The model and the tool that the apps share. The model's endpoint is the test's, on loopback."""

import os

import boto3
from strands import tool
from strands.models import BedrockModel

model = BedrockModel(
    model_id="gallery",
    endpoint_url=os.environ["GALLERY_MODEL_URL"],
    boto_session=boto3.Session("dummy", "dummy", region_name="us-east-1"),
    streaming=False,
)


def record(effect: str) -> None:
    with open("effects.txt", "a") as file:
        file.write(f"{effect}\n")


@tool
def search(query: str) -> str:
    """Search the web."""
    record(f"search {query}")
    return f"Three pages about {query}."
