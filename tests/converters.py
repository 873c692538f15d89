"""A codec and a storage driver, such as users bring."""

import dataclasses
import uuid

from temporalio.api.common.v1 import Payload
from temporalio.converter import (
    DataConverter,
    ExternalStorage,
    PayloadCodec,
    StorageDriver,
    StorageDriverClaim,
)

_FLIP = bytes(255 - byte for byte in range(256))


class Scrambler(PayloadCodec):
    async def encode(self, payloads):
        return [
            Payload(
                metadata={"encoding": b"scrambled"}, data=p.SerializeToString().translate(_FLIP)
            )
            for p in payloads
        ]

    async def decode(self, payloads):
        return [
            Payload.FromString(p.data.translate(_FLIP))
            if p.metadata["encoding"] == b"scrambled"
            else p
            for p in payloads
        ]


class FolderStorage(StorageDriver):
    def __init__(self, folder):
        self.folder = folder

    def name(self):
        return "folder"

    async def store(self, context, payloads):
        claims = [StorageDriverClaim({"file": uuid.uuid4().hex}) for _ in payloads]
        for claim, payload in zip(claims, payloads, strict=True):
            (self.folder / claim.claim_data["file"]).write_bytes(payload.SerializeToString())
        return claims

    async def retrieve(self, context, claims):
        files = [self.folder / claim.claim_data["file"] for claim in claims]
        return [Payload.FromString(file.read_bytes()) for file in files]


def scrambling(base=DataConverter.default):
    return dataclasses.replace(base, payload_codec=Scrambler())


def storing(folder):
    return DataConverter(external_storage=ExternalStorage([FolderStorage(folder)]))
