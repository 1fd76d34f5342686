"""The fields that the judge reads, in the spelling of either project. Others are ignored."""

import json
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BaseModel, Field, NonNegativeInt, ValidationError, model_validator

from assay.judge.job import BadCall

Text = Annotated[str, Field(min_length=1)]
DType = Literal[
    "float64", "float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2",
    "int64", "int32", "int16", "int8", "bool",
]  # fmt: skip
Parsed = TypeVar("Parsed", bound=BaseModel)


class ConstantAxis(BaseModel):
    type: Literal["const"]
    value: NonNegativeInt


class VariableAxis(BaseModel):
    type: Literal["var"]


class DerivedAxis(BaseModel):
    type: Literal["expr"]
    expression: Text


class TensorSpec(BaseModel):
    # Names of axes, or digits. None is a Python number.
    shape: list[Text] | None
    dtype: DType
    description: str | None = None


class Definition(BaseModel):
    name: Text
    op_type: str | None = None
    axes: dict[str, Annotated[ConstantAxis | VariableAxis | DerivedAxis, Field(discriminator="type")]]
    inputs: dict[str, TensorSpec]
    outputs: dict[str, TensorSpec] = Field(min_length=1)
    reference: Text
    custom_inputs_entrypoint: str | None = None

    @model_validator(mode="after")
    def _shapes_name_axes(self) -> "Definition":
        for name, spec in [*self.inputs.items(), *self.outputs.items()]:
            for axis in spec.shape or ():
                if axis not in self.axes and not axis.isdecimal():
                    raise ValueError(f"the shape of {name!r} has the unknown axis {axis!r}")
        return self


class MadeInput(BaseModel):
    type: Literal["random", "custom"]


class ScalarInput(BaseModel):
    type: Literal["scalar"]
    value: int | float | bool


class StoredInput(BaseModel):
    type: Literal["safetensors"]
    path: Text
    tensor_key: Text


class Workload(BaseModel):
    uuid: Text
    axes: dict[str, NonNegativeInt]
    inputs: dict[str, Annotated[MadeInput | ScalarInput | StoredInput, Field(discriminator="type")]]


def _inside_its_folder(text: str) -> str:
    path = PurePosixPath(text)
    if path.is_absolute() or ".." in path.parts or not path.parts or "\0" in text:
        raise ValueError(f"{text!r} is not a file inside the solution's folder")
    return str(path)


class SourceFile(BaseModel):
    path: Annotated[Text, AfterValidator(_inside_its_folder)]
    # Without it, the file lies beside the solution.
    content: Annotated[str, Field(min_length=0)] | None = None


class CompileOptions(BaseModel):
    cflags: list[str] = []
    cuda_cflags: list[str] = []
    ld_flags: list[str] = []


class BuildSpec(BaseModel):
    # FlashInfer-Bench has the first, and SOL-ExecBench the second.
    language: Text | None = None
    languages: list[Text] = []
    binding: str | None = None
    entry_point: Text
    destination_passing_style: bool = True
    compile_options: CompileOptions | None = None

    @property
    def is_sol(self) -> bool:
        return bool(self.languages)

    @property
    def entry_file(self) -> PurePosixPath:
        return PurePosixPath(self.entry_point.partition("::")[0])

    @property
    def entry_function(self) -> str:
        return self.entry_point.partition("::")[2]

    @model_validator(mode="after")
    def _is_complete(self) -> "BuildSpec":
        if not self.language and not self.languages:
            raise ValueError("it has neither 'language' nor 'languages'")
        if self.entry_point.count("::") != 1 or not self.entry_function:
            raise ValueError(f"the entry point {self.entry_point!r} is not of the form FILE::FUNCTION")
        return self


class Solution(BaseModel):
    name: Text
    definition: Text
    author: Text
    spec: BuildSpec
    sources: list[SourceFile]

    @model_validator(mode="after")
    def _sources_form_a_folder(self) -> "Solution":
        paths = [PurePosixPath(source.path) for source in self.sources]
        for path in paths:
            if paths.count(path) > 1 or any(path in other.parents for other in paths):
                raise ValueError(f"its sources use the path {str(path)!r} twice")
        if self.spec.entry_file not in paths:
            raise ValueError(f"the entry point's file {str(self.spec.entry_file)!r} is not among its sources")
        return self


def json_object(text: bytes, place: object) -> dict[str, Any]:
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise BadCall(f"{place}: damaged, or not JSON ({error})") from error
    if not isinstance(document, dict):
        raise BadCall(f"{place}: not a JSON object")
    return document


def parse(model: type[Parsed], document: object, place: object) -> Parsed:
    try:
        return model.model_validate(document)
    except ValidationError as error:
        first = error.errors()[0]
        field = repr(".".join(map(str, first["loc"]))) + ": " if first["loc"] else ""
        given = f", not {first['input']!r:.60}" if first["type"] == "literal_error" else ""
        message = " ".join(first["msg"].removeprefix("Value error, ").split())
        raise BadCall(f"{place}: cannot use this {model.__name__.lower()}: {field}{message}{given}") from error
