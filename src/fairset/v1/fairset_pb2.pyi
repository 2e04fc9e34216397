# ruff: noqa
# fmt: off
# mypy: ignore-errors
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Box(_message.Message):
    __slots__ = ("x1", "y1", "x2", "y2")
    X1_FIELD_NUMBER: _ClassVar[int]
    Y1_FIELD_NUMBER: _ClassVar[int]
    X2_FIELD_NUMBER: _ClassVar[int]
    Y2_FIELD_NUMBER: _ClassVar[int]
    x1: float
    y1: float
    x2: float
    y2: float
    def __init__(self, x1: _Optional[float] = ..., y1: _Optional[float] = ..., x2: _Optional[float] = ..., y2: _Optional[float] = ...) -> None: ...

class Label(_message.Message):
    __slots__ = ("name", "box", "ignore")
    NAME_FIELD_NUMBER: _ClassVar[int]
    BOX_FIELD_NUMBER: _ClassVar[int]
    IGNORE_FIELD_NUMBER: _ClassVar[int]
    name: str
    box: Box
    ignore: bool
    def __init__(self, name: _Optional[str] = ..., box: _Optional[_Union[Box, _Mapping]] = ..., ignore: _Optional[bool] = ...) -> None: ...

class Detection(_message.Message):
    __slots__ = ("name", "box", "score")
    NAME_FIELD_NUMBER: _ClassVar[int]
    BOX_FIELD_NUMBER: _ClassVar[int]
    SCORE_FIELD_NUMBER: _ClassVar[int]
    name: str
    box: Box
    score: float
    def __init__(self, name: _Optional[str] = ..., box: _Optional[_Union[Box, _Mapping]] = ..., score: _Optional[float] = ...) -> None: ...

class ItemError(_message.Message):
    __slots__ = ("code", "message")
    CODE_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    code: str
    message: str
    def __init__(self, code: _Optional[str] = ..., message: _Optional[str] = ...) -> None: ...

class LabelledImage(_message.Message):
    __slots__ = ("id", "content", "labels")
    ID_FIELD_NUMBER: _ClassVar[int]
    CONTENT_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    id: str
    content: bytes
    labels: _containers.RepeatedCompositeFieldContainer[Label]
    def __init__(self, id: _Optional[str] = ..., content: _Optional[bytes] = ..., labels: _Optional[_Iterable[_Union[Label, _Mapping]]] = ...) -> None: ...

class ScoreImagesRequest(_message.Message):
    __slots__ = ("images", "mode")
    class Mode(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        MODE_UNSPECIFIED: _ClassVar[ScoreImagesRequest.Mode]
        MODE_PROPOSE: _ClassVar[ScoreImagesRequest.Mode]
    MODE_UNSPECIFIED: ScoreImagesRequest.Mode
    MODE_PROPOSE: ScoreImagesRequest.Mode
    IMAGES_FIELD_NUMBER: _ClassVar[int]
    MODE_FIELD_NUMBER: _ClassVar[int]
    images: _containers.RepeatedCompositeFieldContainer[LabelledImage]
    mode: ScoreImagesRequest.Mode
    def __init__(self, images: _Optional[_Iterable[_Union[LabelledImage, _Mapping]]] = ..., mode: _Optional[_Union[ScoreImagesRequest.Mode, str]] = ...) -> None: ...

class Issue(_message.Message):
    __slots__ = ("kind", "probability", "flagged", "label_index", "label", "fix", "fix_probability")
    KIND_FIELD_NUMBER: _ClassVar[int]
    PROBABILITY_FIELD_NUMBER: _ClassVar[int]
    FLAGGED_FIELD_NUMBER: _ClassVar[int]
    LABEL_INDEX_FIELD_NUMBER: _ClassVar[int]
    LABEL_FIELD_NUMBER: _ClassVar[int]
    FIX_FIELD_NUMBER: _ClassVar[int]
    FIX_PROBABILITY_FIELD_NUMBER: _ClassVar[int]
    kind: str
    probability: float
    flagged: bool
    label_index: int
    label: Label
    fix: Label
    fix_probability: float
    def __init__(self, kind: _Optional[str] = ..., probability: _Optional[float] = ..., flagged: _Optional[bool] = ..., label_index: _Optional[int] = ..., label: _Optional[_Union[Label, _Mapping]] = ..., fix: _Optional[_Union[Label, _Mapping]] = ..., fix_probability: _Optional[float] = ...) -> None: ...

class ImageScore(_message.Message):
    __slots__ = ("id", "error", "quality", "flagged", "issues", "unjudged_labels", "proposals", "run_image")
    ID_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    QUALITY_FIELD_NUMBER: _ClassVar[int]
    FLAGGED_FIELD_NUMBER: _ClassVar[int]
    ISSUES_FIELD_NUMBER: _ClassVar[int]
    UNJUDGED_LABELS_FIELD_NUMBER: _ClassVar[int]
    PROPOSALS_FIELD_NUMBER: _ClassVar[int]
    RUN_IMAGE_FIELD_NUMBER: _ClassVar[int]
    id: str
    error: ItemError
    quality: float
    flagged: bool
    issues: _containers.RepeatedCompositeFieldContainer[Issue]
    unjudged_labels: _containers.RepeatedScalarFieldContainer[int]
    proposals: _containers.RepeatedCompositeFieldContainer[Detection]
    run_image: str
    def __init__(self, id: _Optional[str] = ..., error: _Optional[_Union[ItemError, _Mapping]] = ..., quality: _Optional[float] = ..., flagged: _Optional[bool] = ..., issues: _Optional[_Iterable[_Union[Issue, _Mapping]]] = ..., unjudged_labels: _Optional[_Iterable[int]] = ..., proposals: _Optional[_Iterable[_Union[Detection, _Mapping]]] = ..., run_image: _Optional[str] = ...) -> None: ...

class ScoreImagesResponse(_message.Message):
    __slots__ = ("results", "model_version")
    RESULTS_FIELD_NUMBER: _ClassVar[int]
    MODEL_VERSION_FIELD_NUMBER: _ClassVar[int]
    results: _containers.RepeatedCompositeFieldContainer[ImageScore]
    model_version: str
    def __init__(self, results: _Optional[_Iterable[_Union[ImageScore, _Mapping]]] = ..., model_version: _Optional[str] = ...) -> None: ...

class Image(_message.Message):
    __slots__ = ("id", "content", "split")
    ID_FIELD_NUMBER: _ClassVar[int]
    CONTENT_FIELD_NUMBER: _ClassVar[int]
    SPLIT_FIELD_NUMBER: _ClassVar[int]
    id: str
    content: bytes
    split: str
    def __init__(self, id: _Optional[str] = ..., content: _Optional[bytes] = ..., split: _Optional[str] = ...) -> None: ...

class CheckDuplicatesRequest(_message.Message):
    __slots__ = ("collection", "images", "add_if_new", "retry_key")
    COLLECTION_FIELD_NUMBER: _ClassVar[int]
    IMAGES_FIELD_NUMBER: _ClassVar[int]
    ADD_IF_NEW_FIELD_NUMBER: _ClassVar[int]
    RETRY_KEY_FIELD_NUMBER: _ClassVar[int]
    collection: str
    images: _containers.RepeatedCompositeFieldContainer[Image]
    add_if_new: bool
    retry_key: str
    def __init__(self, collection: _Optional[str] = ..., images: _Optional[_Iterable[_Union[Image, _Mapping]]] = ..., add_if_new: _Optional[bool] = ..., retry_key: _Optional[str] = ...) -> None: ...

class Match(_message.Message):
    __slots__ = ("id", "split", "similarity", "grade", "flagged")
    ID_FIELD_NUMBER: _ClassVar[int]
    SPLIT_FIELD_NUMBER: _ClassVar[int]
    SIMILARITY_FIELD_NUMBER: _ClassVar[int]
    GRADE_FIELD_NUMBER: _ClassVar[int]
    FLAGGED_FIELD_NUMBER: _ClassVar[int]
    id: str
    split: str
    similarity: float
    grade: str
    flagged: bool
    def __init__(self, id: _Optional[str] = ..., split: _Optional[str] = ..., similarity: _Optional[float] = ..., grade: _Optional[str] = ..., flagged: _Optional[bool] = ...) -> None: ...

class DuplicateCheck(_message.Message):
    __slots__ = ("id", "error", "is_new", "added", "matches")
    ID_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    IS_NEW_FIELD_NUMBER: _ClassVar[int]
    ADDED_FIELD_NUMBER: _ClassVar[int]
    MATCHES_FIELD_NUMBER: _ClassVar[int]
    id: str
    error: ItemError
    is_new: bool
    added: bool
    matches: _containers.RepeatedCompositeFieldContainer[Match]
    def __init__(self, id: _Optional[str] = ..., error: _Optional[_Union[ItemError, _Mapping]] = ..., is_new: _Optional[bool] = ..., added: _Optional[bool] = ..., matches: _Optional[_Iterable[_Union[Match, _Mapping]]] = ...) -> None: ...

class CheckDuplicatesResponse(_message.Message):
    __slots__ = ("results",)
    RESULTS_FIELD_NUMBER: _ClassVar[int]
    results: _containers.RepeatedCompositeFieldContainer[DuplicateCheck]
    def __init__(self, results: _Optional[_Iterable[_Union[DuplicateCheck, _Mapping]]] = ...) -> None: ...

class RemoveImagesRequest(_message.Message):
    __slots__ = ("collection", "ids")
    COLLECTION_FIELD_NUMBER: _ClassVar[int]
    IDS_FIELD_NUMBER: _ClassVar[int]
    collection: str
    ids: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, collection: _Optional[str] = ..., ids: _Optional[_Iterable[str]] = ...) -> None: ...

class RemoveImagesResponse(_message.Message):
    __slots__ = ("removed_ids",)
    REMOVED_IDS_FIELD_NUMBER: _ClassVar[int]
    removed_ids: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, removed_ids: _Optional[_Iterable[str]] = ...) -> None: ...

class GenerateBatchRequest(_message.Message):
    __slots__ = ("count", "seed", "prompt")
    COUNT_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    PROMPT_FIELD_NUMBER: _ClassVar[int]
    count: int
    seed: int
    prompt: str
    def __init__(self, count: _Optional[int] = ..., seed: _Optional[int] = ..., prompt: _Optional[str] = ...) -> None: ...

class GeneratedImage(_message.Message):
    __slots__ = ("png", "boxes", "prompt", "edit", "seed", "similarity", "ms_ssim", "lpips")
    PNG_FIELD_NUMBER: _ClassVar[int]
    BOXES_FIELD_NUMBER: _ClassVar[int]
    PROMPT_FIELD_NUMBER: _ClassVar[int]
    EDIT_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    SIMILARITY_FIELD_NUMBER: _ClassVar[int]
    MS_SSIM_FIELD_NUMBER: _ClassVar[int]
    LPIPS_FIELD_NUMBER: _ClassVar[int]
    png: bytes
    boxes: _containers.RepeatedCompositeFieldContainer[Detection]
    prompt: str
    edit: str
    seed: int
    similarity: float
    ms_ssim: float
    lpips: float
    def __init__(self, png: _Optional[bytes] = ..., boxes: _Optional[_Iterable[_Union[Detection, _Mapping]]] = ..., prompt: _Optional[str] = ..., edit: _Optional[str] = ..., seed: _Optional[int] = ..., similarity: _Optional[float] = ..., ms_ssim: _Optional[float] = ..., lpips: _Optional[float] = ...) -> None: ...

class SetCheck(_message.Message):
    __slots__ = ("name", "status", "result", "rule")
    NAME_FIELD_NUMBER: _ClassVar[int]
    STATUS_FIELD_NUMBER: _ClassVar[int]
    RESULT_FIELD_NUMBER: _ClassVar[int]
    RULE_FIELD_NUMBER: _ClassVar[int]
    name: str
    status: str
    result: str
    rule: str
    def __init__(self, name: _Optional[str] = ..., status: _Optional[str] = ..., result: _Optional[str] = ..., rule: _Optional[str] = ...) -> None: ...

class BatchSummary(_message.Message):
    __slots__ = ("requested", "accepted", "attempts", "rejected", "checks", "seed", "model_version")
    class RejectedEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    REQUESTED_FIELD_NUMBER: _ClassVar[int]
    ACCEPTED_FIELD_NUMBER: _ClassVar[int]
    ATTEMPTS_FIELD_NUMBER: _ClassVar[int]
    REJECTED_FIELD_NUMBER: _ClassVar[int]
    CHECKS_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    MODEL_VERSION_FIELD_NUMBER: _ClassVar[int]
    requested: int
    accepted: int
    attempts: int
    rejected: _containers.ScalarMap[str, int]
    checks: _containers.RepeatedCompositeFieldContainer[SetCheck]
    seed: int
    model_version: str
    def __init__(self, requested: _Optional[int] = ..., accepted: _Optional[int] = ..., attempts: _Optional[int] = ..., rejected: _Optional[_Mapping[str, int]] = ..., checks: _Optional[_Iterable[_Union[SetCheck, _Mapping]]] = ..., seed: _Optional[int] = ..., model_version: _Optional[str] = ...) -> None: ...

class GenerateBatchResponse(_message.Message):
    __slots__ = ("image", "summary")
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    SUMMARY_FIELD_NUMBER: _ClassVar[int]
    image: GeneratedImage
    summary: BatchSummary
    def __init__(self, image: _Optional[_Union[GeneratedImage, _Mapping]] = ..., summary: _Optional[_Union[BatchSummary, _Mapping]] = ...) -> None: ...

class DescribeRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ScoringModel(_message.Message):
    __slots__ = ("version", "classes", "judged_classes")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    CLASSES_FIELD_NUMBER: _ClassVar[int]
    JUDGED_CLASSES_FIELD_NUMBER: _ClassVar[int]
    version: str
    classes: _containers.RepeatedScalarFieldContainer[str]
    judged_classes: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, version: _Optional[str] = ..., classes: _Optional[_Iterable[str]] = ..., judged_classes: _Optional[_Iterable[str]] = ...) -> None: ...

class Collection(_message.Message):
    __slots__ = ("name", "images", "writable", "encoder")
    NAME_FIELD_NUMBER: _ClassVar[int]
    IMAGES_FIELD_NUMBER: _ClassVar[int]
    WRITABLE_FIELD_NUMBER: _ClassVar[int]
    ENCODER_FIELD_NUMBER: _ClassVar[int]
    name: str
    images: int
    writable: bool
    encoder: str
    def __init__(self, name: _Optional[str] = ..., images: _Optional[int] = ..., writable: _Optional[bool] = ..., encoder: _Optional[str] = ...) -> None: ...

class GeneratorModel(_message.Message):
    __slots__ = ("version",)
    VERSION_FIELD_NUMBER: _ClassVar[int]
    version: str
    def __init__(self, version: _Optional[str] = ...) -> None: ...

class Limits(_message.Message):
    __slots__ = ("message_bytes", "images_per_request", "pixels_per_image", "labels_per_image", "generated_per_call", "queued_requests")
    MESSAGE_BYTES_FIELD_NUMBER: _ClassVar[int]
    IMAGES_PER_REQUEST_FIELD_NUMBER: _ClassVar[int]
    PIXELS_PER_IMAGE_FIELD_NUMBER: _ClassVar[int]
    LABELS_PER_IMAGE_FIELD_NUMBER: _ClassVar[int]
    GENERATED_PER_CALL_FIELD_NUMBER: _ClassVar[int]
    QUEUED_REQUESTS_FIELD_NUMBER: _ClassVar[int]
    message_bytes: int
    images_per_request: int
    pixels_per_image: int
    labels_per_image: int
    generated_per_call: int
    queued_requests: int
    def __init__(self, message_bytes: _Optional[int] = ..., images_per_request: _Optional[int] = ..., pixels_per_image: _Optional[int] = ..., labels_per_image: _Optional[int] = ..., generated_per_call: _Optional[int] = ..., queued_requests: _Optional[int] = ...) -> None: ...

class DescribeResponse(_message.Message):
    __slots__ = ("fairset_version", "scoring", "collections", "generator", "limits", "replicas")
    class ReplicasEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    FAIRSET_VERSION_FIELD_NUMBER: _ClassVar[int]
    SCORING_FIELD_NUMBER: _ClassVar[int]
    COLLECTIONS_FIELD_NUMBER: _ClassVar[int]
    GENERATOR_FIELD_NUMBER: _ClassVar[int]
    LIMITS_FIELD_NUMBER: _ClassVar[int]
    REPLICAS_FIELD_NUMBER: _ClassVar[int]
    fairset_version: str
    scoring: ScoringModel
    collections: _containers.RepeatedCompositeFieldContainer[Collection]
    generator: GeneratorModel
    limits: Limits
    replicas: _containers.ScalarMap[str, int]
    def __init__(self, fairset_version: _Optional[str] = ..., scoring: _Optional[_Union[ScoringModel, _Mapping]] = ..., collections: _Optional[_Iterable[_Union[Collection, _Mapping]]] = ..., generator: _Optional[_Union[GeneratorModel, _Mapping]] = ..., limits: _Optional[_Union[Limits, _Mapping]] = ..., replicas: _Optional[_Mapping[str, int]] = ...) -> None: ...
