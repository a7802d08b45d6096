"""Holds the simulator and the kernels against the real CUDA libraries, with no driver."""

import ast
import ctypes
import importlib
import importlib.util
import inspect
import itertools
import re
from inspect import Parameter
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from torch.utils.dlpack import DLDeviceType

from merlin_lite import Dataset
from merlin_lite._sources.parquet.cudf import excerpt, stored_as
from tests.cuda.test_cudf_decoder import mixed_table
from tests.simulator import simulate
from tests.simulator.libraries import CUDF_MODULES, CUPY_MODULES, TORCH_PATCHES
from tests.simulator.libraries.tensors import DeviceTensor

pytestmark = [
    pytest.mark.cuda_libraries,
    pytest.mark.skipif(
        not all(map(importlib.util.find_spec, ["cupy", "cudf"])),
        reason="needs the real CuPy and cuDF",
    ),
]

TORCH_MODULES = {module.__name__: members for module, members in TORCH_PATCHES.items()}
OFFERED = {"torch.Tensor": DeviceTensor} | {
    f"{module}.{name}": stand_in
    for module, members in (CUPY_MODULES | CUDF_MODULES | TORCH_MODULES).items()
    for name, stand_in in members.items()
    if module != "torch._C"  # whose CUDA functions a CPU build lacks
}
PROTOCOLS = {
    *("__init__", "__call__", "__enter__", "__exit__", "__getitem__", "__len__", "__int__"),
    *("__cuda_array_interface__", "__cuda_stream__"),
}
OPTION_CALLS = [
    ("set_column_names", ["a"]),
    ("set_column_names", ("a",)),
    ("set_row_groups", [[0]]),
    ("set_row_groups", [0]),
    ("set_skip_rows", 0),
    ("set_skip_rows", 1),
    ("set_skip_rows", -1),
    ("set_num_rows", 1),
]


def real(path):
    module, _, name = path.rpartition(".")
    return getattr(importlib.import_module(module), name)


def members(stand_in):
    names = vars(stand_in) if inspect.isclass(stand_in) else []
    return [name for name in names if name in PROTOCOLS or not name.startswith("_")]


def callables():
    """Each function, method and constructor that the simulator declares."""
    for path, stand_in in OFFERED.items():
        if inspect.isfunction(inspect.unwrap(stand_in)):
            yield pytest.param(path, None, id=path)
        for name in members(stand_in):
            method = getattr(stand_in, name)
            if inspect.isroutine(method) and parameters(method):
                yield pytest.param(path, name, id=f"{path}.{name}")


def parameters(function):
    return [
        parameter
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
        and parameter.kind not in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
    ]


def real_parameters(function):
    try:
        return parameters(function)
    except ValueError:
        return parameters(from_docstring(function) or from_stub(function))


def from_docstring(compiled):
    """Cython and torch begin a docstring with the signature, C types included."""
    name = compiled.__name__.removeprefix("_")
    match = re.match(rf"\s*(?:\w+\.)?_?{name}\((.*)\)", compiled.__doc__)
    return match and declare(re.sub(r"(^|, )\w+ (?=\w)", r"\1", match[1]))


def from_stub(compiled_class):
    library = Path(inspect.getfile(importlib.import_module(compiled_class.__module__)))
    stub = ast.parse(library.with_name(f"{library.name.partition('.')[0]}.pyi").read_text())

    def find(name, scope):
        return next(node for node in scope.body if getattr(node, "name", None) == name)

    return declare(ast.unparse(find("__init__", find(compiled_class.__name__, stub)).args))


def declare(arguments):
    namespace = {}
    exec(f"from __future__ import annotations\ndef declared({arguments}): ...", namespace)
    return namespace["declared"]


@pytest.mark.parametrize("path", OFFERED)
def test_every_name_exists(path):
    original = real(path)
    missing = {name for name in members(OFFERED[path]) if not hasattr(original, name)}
    if path == "torch.cuda.Stream":
        # A CPU build has no compiled base class, but ships the stub of the CUDA build's.
        stub = ast.parse((Path(torch.__file__).parent / "_C" / "__init__.pyi").read_text())
        (base,) = (node for node in stub.body if getattr(node, "name", "") == "_CudaStreamBase")
        missing -= {node.target.id for node in base.body if isinstance(node, ast.AnnAssign)}
    assert not missing


@pytest.mark.parametrize(("path", "method"), list(callables()))
def test_every_call_that_the_simulator_accepts_is_valid(path, method):
    stand_in, original = OFFERED[path], real(path)
    offered = parameters(getattr(stand_in, method) if method else stand_in)
    actual = real_parameters(
        original if method in (None, "__init__") else getattr(original, method)
    )
    by_name = {parameter.name: parameter for parameter in actual}

    matched = {}
    for position, parameter in enumerate(offered):
        if parameter.kind == Parameter.KEYWORD_ONLY:
            counterpart = by_name[parameter.name]
        else:
            counterpart = actual[position]
            assert counterpart.kind != Parameter.KEYWORD_ONLY
        assert parameter.kind == Parameter.POSITIONAL_ONLY or parameter.name == counterpart.name
        assert parameter.default in (Parameter.empty, counterpart.default)
        matched[counterpart.name] = parameter
    assert {p.name for p in actual if p.default is Parameter.empty} <= matched.keys()


def test_torch_still_knows_the_private_function_that_finds_a_context():
    from torch._dynamo.trace_rules import torch_c_binding_in_graph_functions as known

    assert all(f"torch._C.{name}" in known for name in TORCH_MODULES["torch._C"])


def test_type_ids_agree():
    def table(type_ids):
        return {member.name: member.value for member in type_ids}

    assert table(OFFERED["pylibcudf.TypeId"]) == table(real("pylibcudf.TypeId"))


@pytest.mark.parametrize("kind", ["null", "ptds"])
def test_the_default_cupy_streams_agree(kind):
    def describe():
        stream = real("cupy.cuda.Stream")(**{kind: True})
        return stream.ptr, stream.__cuda_stream__()

    with simulate():
        simulated = describe()
    assert simulated == describe()


def as_if_on_a_gpu(tensor):
    """The real CuPy's view of a host tensor, whose DLPack capsule is relabelled."""
    capsule = torch.utils.dlpack.to_dlpack(tensor)
    signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    managed = signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
    device_type = ctypes.c_int.from_address(managed + 8)
    assert device_type.value == DLDeviceType.kDLCPU
    device_type.value = DLDeviceType.kDLCUDA
    return real("cupy.from_dlpack")(capsule)


@pytest.mark.parametrize("dtype", ["bool", "float16", "int8", "uint16", "uint32", "uint64"])
@pytest.mark.parametrize("shape", [(0,), (0, 3), (3, 0), (5,), (2, 3)])
def test_views_of_torchs_memory_agree(dtype, shape):
    def describe(allocate):
        whole, raw = allocate(shape, getattr(torch, dtype)), allocate(512, torch.uint8)
        pairs = [(whole, view) for view in (whole, whole[1:2], whole[:0], whole.reshape(-1))]
        pairs.append((raw, raw[256 : 256 + whole.nbytes].view(np.dtype(dtype)).reshape(shape)))
        return [
            (
                view.shape,
                view.dtype,
                view.data.device_id,
                view.size and view.data.ptr - base.data.ptr,
            )
            for base, view in pairs
        ]

    with simulate():
        export, wrap = torch.utils.dlpack.to_dlpack, real("cupy.from_dlpack")
        simulated = describe(
            lambda shape, dtype: wrap(export(torch.empty(shape, dtype=dtype, device=0)))
        )
    assert simulated == describe(
        lambda shape, dtype: as_if_on_a_gpu(torch.empty(shape, dtype=dtype))
    )


def test_views_reach_beyond_32_bits():
    # CuPy sizes imported memory in a C int. That must stay a number that nothing relies on.
    size = 2**32 + 16
    whole = as_if_on_a_gpu(torch.empty(size, dtype=torch.uint8))
    assert whole.view(np.float32).reshape(-1, 2).shape == (size // 8, 2)
    assert whole[size - 8 :].data.ptr - whole.data.ptr == size - 8


def test_reader_options_accept_and_refuse_alike():
    def outcome(calls):
        io = importlib.import_module("pylibcudf.io")
        try:
            builder = io.parquet.ParquetReaderOptions.builder(io.SourceInfo([b"PAR1"]))
            builder = builder.use_pandas_metadata(False).ignore_missing_columns(False)
            options = builder.use_arrow_schema(True).build()
            for name, value in calls:
                getattr(options, name)(value)
        except Exception as error:
            return type(error)
        return None

    cases = list(itertools.permutations(OPTION_CALLS, 2))
    with simulate():
        simulated = list(map(outcome, cases))
    assert simulated == list(map(outcome, cases))
    assert set(simulated) == {None, RuntimeError, TypeError}


@pytest.mark.parametrize("use_dictionary", [False, True])
def test_libcudf_understands_the_footer_of_an_excerpt(tmp_path, use_dictionary):
    from merlin_lite.backends.cuda.cudf_decoder import _Lent

    def chunks(data, row_group):
        source = real("pylibcudf.io.SourceInfo")([data])
        (footer,) = real("pylibcudf.io.parquet_metadata.read_parquet_footers")(source)
        described = (chunk.meta_data for chunk in footer.row_groups[row_group].columns)
        return footer.num_rows, {
            ".".join(own.path_in_schema): (own.num_values, own.total_compressed_size)
            for own in described
        }

    path = tmp_path / "a.parquet"
    pq.write_table(mixed_table(250), path, row_group_size=100, use_dictionary=use_dictionary)
    opened = Dataset(path)._data
    groups = [opened.source.row_group(piece) for piece in (2, 0)]
    wanted = opened.leaves(["nested", "flag", "id", "text"])
    data = _Lent(excerpt(groups, {leaf.name: stored_as(groups, leaf) for leaf in wanted}))
    leaves = ["nested.list.element.list.element", "flag", "id", "text"]
    for place, group in enumerate(groups):
        whole = chunks(path.read_bytes(), group.index)[1]
        assert chunks(data, place) == (150, {leaf: whole[leaf] for leaf in leaves})

    source = real("pylibcudf.io.SourceInfo")([data])
    schema = real("pylibcudf.io.parquet_metadata.read_parquet_metadata")(source).schema()
    types = [(name, kind.id().name) for name, kind in schema.column_types().items()]
    assert types == [("nested", "LIST"), ("flag", "BOOL8"), ("id", "UINT16"), ("text", "STRING")]


def column_at(kind, size, address=None, *, offset=0, mask=None, children=()):
    """A real column, over addresses that nothing reads."""
    plc = importlib.import_module("pylibcudf")

    def buffer(at):
        layout = {"data": (at, False), "shape": (1024,), "typestr": "|u1", "strides": None}
        return at and plc.gpumemoryview(SimpleNamespace(__cuda_array_interface__=layout))

    kind = plc.DataType(plc.TypeId[kind])
    return plc.Column(kind, size, buffer(address), buffer(mask), bool(mask), offset, list(children))


@pytest.mark.parametrize(("kind", "width"), [("INT32", 4), ("INT64", 8)])
def test_the_buffers_of_real_columns_are_found(kind, width):
    from merlin_lite.backends.cuda.conversions import Request, _Source

    ends = column_at(kind, 12, 0x3000)
    text = column_at("STRING", 9, 0x4000, offset=2, mask=0x5000, children=[ends])
    lists = column_at("LIST", 5, offset=1, children=[column_at("INT32", 7, 0x2000), text])
    source = _Source.of(lists, Request(0, None, 1, 99, np.int64(0), [np.dtype("i8")], None), 5)
    assert (source.levels, source.sizes) == ([0x2004], [9])
    assert source.conversion[:7] == [0x4000, 128, 0x3000 + 2 * width, width, 0x5000, 2, 99]

    numbers, int16 = column_at("INT16", 5, 0x6000, offset=3), np.dtype("i2")
    source = _Source.of(numbers, Request(0, int16, 0, 0, None, [int16], None), 5)
    assert source.conversion[:6] == [0x6006, 18, 0, 0, 0, 3]


def test_a_decoded_table_becomes_a_frame_of_the_types_that_arrows_would_have():
    from merlin_lite.backends.cuda.cudf_frames import series_to_frame

    ends = column_at("INT32", 6, 0x1000)
    columns = {
        "flag": (column_at("BOOL8", 5, 0x2000), [], pa.bool_()),
        "text": (column_at("STRING", 5, 0x3000, children=[ends]), [], pa.large_string()),
        "ids": (
            column_at("LIST", 5, children=[ends, column_at("UINT16", 9, 0x4000)]),
            [("offsets", []), ("element", [])],
            pa.list_(pa.uint16()),
        ),
    }
    table = real("pylibcudf.Table")([column for column, _, _ in columns.values()])
    names = [(name, children) for name, (_, children, _) in columns.items()]
    decoded = real("cudf.DataFrame").from_pylibcudf(
        real("pylibcudf.io.TableWithMetadata")(table, names)
    )
    frame = series_to_frame({name: decoded[name] for name in reversed(columns)})
    from_arrow = real("cudf.utils.dtypes.cudf_dtype_from_pa_type")
    assert len(frame) == 5
    assert list(frame._dtypes) == [(n, from_arrow(columns[n][2])) for n in reversed(columns)]


@pytest.mark.parametrize("architecture", ["sm_75", "sm_80", "sm_90", "sm_100", "sm_120"])
def test_the_kernels_compile_and_spill_no_registers(architecture):
    from cuda.bindings import nvrtc

    from merlin_lite.backends.cuda.gpu import kernel_source

    source = kernel_source().encode()
    options = [b"--std=c++17", f"-arch={architecture}".encode(), b"--ptxas-options=-v"]
    options += [b"-ftz=true", b"--device-as-default-execution-space"]  # as CuPy adds
    _, program = nvrtc.nvrtcCreateProgram(source, b"kernels.cu", 0, [], [])
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
    log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
    nvrtc.nvrtcGetProgramLog(program, log)
    nvrtc.nvrtcDestroyProgram(program)
    log = log.decode()

    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log
    assert "warning" not in log
    spills = re.findall(r"(\d+) bytes spill stores, (\d+) bytes spill loads", log)
    assert len(spills) >= source.count(b"__global__") > 0, log
    assert set(spills) == {("0", "0")}, log
    # Nor does a struct lie in local memory, which is as slow.
    assert set(re.findall(r"(\d+) bytes stack frame", log)) == {"0"}, log
