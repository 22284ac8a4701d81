"""A store below an S3 prefix. Endpoint and credentials come from the usual `AWS_*` variables."""

import os
import shutil
import tempfile
import uuid
import weakref
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import tenacity
from boto3.exceptions import Boto3Error
from botocore.exceptions import (
    BotoCoreError,
    ClientError,
    FlexibleChecksumError,
    IncompleteReadError,
    NoCredentialsError,
    ParamValidationError,
    PartialCredentialsError,
    ProfileNotFound,
    ReadTimeoutError,
    ResponseStreamingError,
)

from trainshed.common.errors import InputError, TrainshedError
from trainshed.storage.base import Store, StoreEntry
from trainshed.storage.s3_client import MAX_ATTEMPTS, create_s3_client

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

RESPONSE_BODY_ERRORS = (
    FlexibleChecksumError,
    IncompleteReadError,
    ReadTimeoutError,
    ResponseStreamingError,
)
NOT_FOUND_CODES = {"NoSuchKey", "404"}
# S3 also returns 403 for a missing key if the role lacks s3:ListBucket.
PERMISSIONS_REMEDY = "Check the credentials, and that the role's permissions include s3:ListBucket."
CREDENTIALS_REMEDY = "Check AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and any AWS_SESSION_TOKEN."
REMEDY_BY_ERROR_CODE = {
    **dict.fromkeys(("AccessDenied", "AllAccessDisabled", "403"), PERMISSIONS_REMEDY),
    **dict.fromkeys(
        ("InvalidAccessKeyId", "InvalidToken", "SignatureDoesNotMatch"), CREDENTIALS_REMEDY
    ),
    **dict.fromkeys(("NoSuchBucket", "InvalidBucketName"), "Check the bucket's name."),
    "InvalidObjectState": "The object is archived: restore it, or move it away.",
}
UPLOAD_OPERATIONS = ("PutObject", "CreateMultipartUpload", "UploadPart")
# Returned by servers that do not support boto3's default upload checksums.
CHECKSUM_ERROR_CODES = (
    "InvalidArgument",
    "NotImplemented",
    "SignatureDoesNotMatch",
    "XAmzContentSHA256Mismatch",
)
CHECKSUM_REMEDY = (
    "Some servers, such as Google Cloud Storage, reject boto3's default checksums: set "
    "AWS_REQUEST_CHECKSUM_CALCULATION=when_required."
)
DIRECTORY_MARKER_SUFFIXES = ("/", "_$folder$")
"""Suffixes of the empty objects that consoles and Hadoop write as directory markers."""


def _get_error_code(error: BaseException) -> str:
    return error.response["Error"].get("Code", "") if isinstance(error, ClientError) else ""


class S3Store(Store):
    def __init__(self, location: str, connection_source: "S3Store | None" = None) -> None:
        """Open `location`, sharing the client of `connection_source` if given."""
        self.bucket, _, prefix = location.removeprefix("s3://").partition("/")
        self.prefix = f"{prefix.rstrip('/')}/" if prefix.strip("/") else ""
        try:
            self.client: S3Client = (
                connection_source.client if connection_source else create_s3_client()
            )
        except (ValueError, PartialCredentialsError, ProfileNotFound) as error:
            raise InputError(f"{location}: {error}. Check the AWS_* variables.") from error
        self._download_directory = Path(tempfile.gettempdir(), f"trainshed-{uuid.uuid4().hex}")
        weakref.finalize(self, _remove_downloads, self._download_directory, os.getpid())

    def get_url(self, key: str = "") -> str:
        return f"s3://{self.bucket}/{self.prefix}{key}"

    def read(self, key: str, check_size: Callable[[int], None] | None = None) -> bytes:
        """Return the content. `check_size(byte_count)` may raise to prevent the download."""
        with self._translate_errors(key):
            return self._download(key, check_size)

    def write(self, key: str, content: bytes) -> None:
        self._get_cache_path(key).unlink(missing_ok=True)
        with self._translate_errors(key):
            self.client.put_object(Bucket=self.bucket, Key=self.prefix + key, Body=content)

    def create(self, key: str, content: bytes) -> bool:
        writer_id = uuid.uuid4().hex
        with self._translate_errors(key):
            try:
                self._put_if_absent(key, content, writer_id)
            except ClientError as error:
                if _get_error_code(error) != "PreconditionFailed":
                    raise
                # A boto3 retry fails the precondition if its first attempt succeeded.
                response = self.client.head_object(Bucket=self.bucket, Key=self.prefix + key)
                return writer_id in response["Metadata"].values()
        return True

    def upload(self, key: str, file: Path) -> None:
        self._get_cache_path(key).unlink(missing_ok=True)
        with (
            self._translate_errors(key),
            file.open("rb") as stream,
        ):  # `upload_file` hides S3's error code
            self.client.upload_fileobj(stream, self.bucket, self.prefix + key)

    def get_local_path(self, key: str) -> Path:
        file = self._get_cache_path(key)
        if not file.exists():
            self._download_directory.mkdir(mode=0o700, exist_ok=True)
            file.parent.mkdir(exist_ok=True)
            with self._translate_errors(key):
                self.client.download_file(self.bucket, self.prefix + key, str(file))
        return file

    def get_entry(self, key: str) -> StoreEntry | None:
        try:
            with self._translate_errors(key):
                response = self.client.head_object(Bucket=self.bucket, Key=self.prefix + key)
        except FileNotFoundError:
            return None
        return StoreEntry(
            key, response["ContentLength"], response["LastModified"].timestamp(), response["ETag"]
        )

    def list(self, prefix: str = "") -> Iterator[StoreEntry]:
        full_prefix = self.prefix + (f"{prefix.rstrip('/')}/" if prefix else "")
        paginator = self.client.get_paginator("list_objects_v2")
        with self._translate_errors(prefix):
            for page in paginator.paginate(Bucket=self.bucket, Prefix=full_prefix):
                for s3_object in page.get("Contents", []):
                    if not s3_object["Key"].endswith(DIRECTORY_MARKER_SUFFIXES):
                        key = s3_object["Key"].removeprefix(self.prefix)
                        modified = s3_object["LastModified"].timestamp()
                        yield StoreEntry(key, s3_object["Size"], modified, s3_object["ETag"])

    def list_directories(self, prefix: str) -> Iterator[str]:
        full_prefix = f"{self.prefix}{prefix.rstrip('/')}/"
        paginator = self.client.get_paginator("list_objects_v2")
        with self._translate_errors(prefix):
            for page in paginator.paginate(Bucket=self.bucket, Prefix=full_prefix, Delimiter="/"):
                for directory in page.get("CommonPrefixes", []):
                    yield directory["Prefix"].removeprefix(full_prefix).rstrip("/")

    def delete(self, key: str) -> None:
        self._get_cache_path(key).unlink(missing_ok=True)
        with self._translate_errors(key):
            self.client.delete_object(Bucket=self.bucket, Key=self.prefix + key)

    def _get_cache_path(self, key: str) -> Path:
        return Path(
            self._download_directory, uuid.uuid5(uuid.NAMESPACE_URL, key).hex, Path(key).name
        )

    # S3 returns 409 during a concurrent write, and boto3 does not retry it.
    @tenacity.retry(
        retry=tenacity.retry_if_exception(
            lambda e: _get_error_code(e) == "ConditionalRequestConflict"
        ),
        stop=tenacity.stop_after_attempt(MAX_ATTEMPTS),
        wait=tenacity.wait_random_exponential(0.2),
        reraise=True,
    )
    def _put_if_absent(self, key: str, content: bytes, writer_id: str) -> None:
        self.client.put_object(
            Bucket=self.bucket,
            Key=self.prefix + key,
            Body=content,
            IfNoneMatch="*",
            Metadata={"writer": writer_id},
        )

    # boto3 retries failed requests, but not truncated or corrupt response bodies.
    @tenacity.retry(
        retry=tenacity.retry_if_exception_type(RESPONSE_BODY_ERRORS),
        stop=tenacity.stop_after_attempt(3),
        reraise=True,
    )
    def _download(self, key: str, check_size: Callable[[int], None] | None) -> bytes:
        response = self.client.get_object(Bucket=self.bucket, Key=self.prefix + key)
        with closing(response["Body"]) as body:
            if check_size:
                check_size(response["ContentLength"])
            return body.read()

    def _get_remedy(self, error: ClientError) -> str | None:
        code, config = _get_error_code(error), cast("Any", self.client.meta.config)
        remedy = REMEDY_BY_ERROR_CODE.get(code)
        if (
            code in CHECKSUM_ERROR_CODES
            and error.operation_name in UPLOAD_OPERATIONS
            and config.request_checksum_calculation == "when_supported"
        ):
            return f"{CHECKSUM_REMEDY} Otherwise: {remedy}" if remedy else CHECKSUM_REMEDY
        return remedy

    @contextmanager
    def _translate_errors(self, key: str) -> Iterator[None]:
        try:
            yield
        except ClientError as error:
            if _get_error_code(error) in NOT_FOUND_CODES:
                raise FileNotFoundError(self.get_url(key)) from error
            if remedy := self._get_remedy(error):
                raise InputError(
                    f"{self.get_url(key)}: {str(error).rstrip('.')}. {remedy}"
                ) from error
            raise TrainshedError(f"{self.get_url(key)}: {error}") from error
        except NoCredentialsError as error:
            raise InputError(
                f"{self.get_url(key)}: no credentials. Set AWS_ACCESS_KEY_ID and "
                "AWS_SECRET_ACCESS_KEY."
            ) from error
        except ParamValidationError as error:
            raise InputError(
                f"{self.get_url(key)} is not of the form s3://bucket/prefix."
            ) from error
        except (BotoCoreError, Boto3Error) as error:
            raise TrainshedError(f"{self.get_url(key)}: {error}") from error


def _remove_downloads(directory: Path, owner_pid: int) -> None:
    if os.getpid() == owner_pid:  # a fork must not delete its parent's files
        shutil.rmtree(directory, ignore_errors=True)
