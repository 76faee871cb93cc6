"""Resolves a container image's digest. Vertex AI copies an image once, so a tag goes stale."""

import re

from woodlot.errors import InputError

_PINNED = re.compile(r".+@sha256:[0-9a-f]{64}")
# Only Google's registries are sent credentials. As with Docker, one on loopback speaks plain HTTP.
_TAGGED = re.compile(
    r"(?P<host>[a-z0-9-]+\.pkg\.dev|([a-z]+\.)?gcr\.io|(?P<local>127\.0\.0\.1:\d+))"
    r"/(?P<path>[\w.-]+(/[\w.-]+)*)(:(?P<tag>\w[\w.-]*))?",
    re.ASCII,
)
_MANIFEST_MEDIA_TYPES = (
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
)
_DIGEST_HINT = "name it by its digest: IMAGE@sha256:..."


def require_pinnable(image: str) -> None:
    """Raise InputError unless `image` has a digest, or is in a supported registry."""
    if not (_PINNED.fullmatch(image) or _TAGGED.fullmatch(image)):
        raise InputError(
            f'serving_image "{image}" is not in Artifact Registry.\nPush it to '
            f"REGION-docker.pkg.dev/PROJECT/REPOSITORY/NAME, or {_DIGEST_HINT}"
        )


def pin_image(image: str) -> str:
    """Return `image` as NAME@sha256:..., with the digest that its tag currently names."""
    from google.api_core import exceptions
    from google.auth.transport.requests import AuthorizedSession

    from woodlot.data.read import vertex

    require_pinnable(image)
    if (match := _TAGGED.fullmatch(image)) is None:
        return image
    is_local, tag = bool(match["local"]), match["tag"] or "latest"
    url = f"{'http' if is_local else 'https'}://{match['host']}/v2/{match['path']}/manifests/{tag}"

    def fetch_digest() -> str:
        response = session.get(
            url, headers={"Accept": ", ".join(_MANIFEST_MEDIA_TYPES)}, timeout=30
        )
        if response.status_code == 404:
            raise InputError(f"serving_image {image} does not exist.\nPush it, or correct it.")
        if not response.ok:
            raise exceptions.from_http_status(response.status_code, response.text)
        return str(response.headers.get("Docker-Content-Digest"))

    with (
        vertex.translate_errors(image, "artifactregistry.repositories.downloadArtifacts", is_local),
        AuthorizedSession(vertex.get_credentials(is_local), refresh_status_codes=()) as session,
    ):
        pinned = f"{match['host']}/{match['path']}@{vertex.create_retry_policy()(fetch_digest)()}"
    if not _PINNED.fullmatch(pinned):
        raise InputError(f"The registry gave no digest for {image}, so {_DIGEST_HINT}")
    return pinned
