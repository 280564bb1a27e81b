import sqlite3
from hashlib import sha256

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from preceptor.core import bundle as bundles
from preceptor.core.bundle import MANIFEST_FILE, Bundle
from preceptor.core.errors import InvalidInput
from preceptor.core.runtime import BundlePolicy
from tests.support.deployments import Deployment
from tests.support.policies import PLAIN, remembering


def constant(name, values):
    return numpy_helper.from_array(np.array(values), name)


def tampered(nodes, initializers=()):
    """A sound bundle whose graph also computes these nodes, with its checksum put right."""
    bundle = remembering("plain")
    model = onnx.load_model_from_string(bundle.files["plain.onnx"])
    model.graph.node.extend(nodes)
    model.graph.initializer.extend(initializers)
    graph, manifest = model.SerializeToString(), bundle.manifest.model_copy(deep=True)
    manifest.tutors[0].graph_sha256 = sha256(graph).hexdigest()
    return Bundle({"plain.onnx": graph, MANIFEST_FILE: manifest.model_dump_json().encode()})


def outside():
    tensor = TensorProto(name="stolen", data_type=TensorProto.UINT8, dims=[8])
    tensor.data_location = TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value="notes.txt")
    return tensor


def endless_loop():
    ports = [helper.make_tensor_value_info(name, TensorProto.BOOL, []) for name in ("going", "still")]
    turn = helper.make_tensor_value_info("turn", TensorProto.INT64, [])
    body = helper.make_graph(
        [helper.make_node("Identity", ["going"], ["still"])], "body", [turn, ports[0]], ports[1:]
    )
    return [helper.make_node("Loop", ["", "yes"], [], body=body)], [constant("yes", True)]


def filled(shape):
    return [helper.make_node("ConstantOfShape", ["size"], ["big"])], [constant("size", shape)]


def product():
    nodes, initializers = filled([5000, 5000])
    return [*nodes, helper.make_node("MatMul", ["big", "big"], ["bigger"])], initializers


SIZED_BY_INPUT = [helper.make_node("ConstantOfShape", ["previous_action"], ["big"])]


@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        (([], [outside()]), "outside the bundle"),
        (([helper.make_node("Constant", [], ["stolen"], value=outside())],), "outside the bundle"),
        (endless_loop(), "operator Loop"),
        (([helper.make_node("Gelu", ["features"], ["odd"], domain="com.microsoft")],), "operator Gelu"),
        (([helper.make_node("RandomUniformLike", ["features"], ["luck"])],), "operator RandomUniformLike"),
        (filled([10**6, 10**6]), "a decision takes over"),
        (product(), "a decision takes over"),
        ((SIZED_BY_INPUT,), "not fixed"),
    ],
)
def test_a_graph_that_could_read_files_or_run_long_is_refused(parts, cause):
    with pytest.raises(InvalidInput, match=cause):
        BundlePolicy(tampered(*parts), PLAIN)


def test_a_small_addition_is_accepted():
    assert BundlePolicy(tampered(*filled([10, 10])), PLAIN).memory_size == 6


def test_a_graph_is_refused_without_waiting_for_the_write_lock(tmp_path):
    with Deployment(tmp_path) as deployment:
        deployment.add(remembering("plain"))
        (file,) = tmp_path.glob("*.db")
        writer = sqlite3.connect(file, isolation_level=None)
        try:
            writer.execute("BEGIN IMMEDIATE")
            with pytest.raises(InvalidInput, match="operator Loop"):
                deployment.add(tampered(*endless_loop()))
        finally:
            writer.close()


def test_a_bundle_over_the_limit_is_not_read(tmp_path):
    remembering("plain").write(tmp_path / "policy")
    with (tmp_path / "policy" / "plain.onnx").open("ab") as graph:
        graph.truncate(bundles.LARGEST_BUNDLE + 1)
    with pytest.raises(InvalidInput, match="over the limit"):
        Bundle.read(tmp_path / "policy")
