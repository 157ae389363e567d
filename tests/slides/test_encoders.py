import dataclasses
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
import torch
from encoder_inputs import write_onnx
from huggingface_hub.constants import HF_HUB_CACHE
from torch import nn

from histonote import InputError
from histonote.slides import ENCODER, RESNET
from histonote.slides.encoders import int8, onnx_models, resnet, resnet_int8, torch_models
from histonote.slides.encoders import load as loading
from histonote.slides.encoders.catalogue import (
    ENTRIES,
    Encoder,
    EncoderRecipe,
    cosine,
    entry_name,
    synthetic_tiles,
)
from histonote.slides.encoders.load import load_encoder
from histonote.slides.encoders.resolve import find_encoder

TILES, HALF_SIZE = synthetic_tiles(224), synthetic_tiles(112)


@pytest.fixture(scope="module", autouse=True)
def cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HUB_CACHE", HF_HUB_CACHE)  # or the weights would move with the rest
        patch.setenv("XDG_CACHE_HOME", str(folder := tmp_path_factory.mktemp("cache")))
        patch.setenv("CUDA_VISIBLE_DEVICES", "")
        yield folder / "histonote"


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "histonote"


@pytest.fixture(scope="module")
def default():
    source = find_encoder(ENCODER)
    return {precision: load_encoder(source, precision, 224) for precision in ("fast", "exact")}


def load(name, precision="exact", tile_px=224):
    return load_encoder(find_encoder(str(name)), precision, tile_px)


def test_the_whole_resnet_gives_what_timm_gives():
    y, x = np.indices((224, 224))
    tile = np.stack([y, x, x * y % 256], axis=-1).astype(np.uint8)

    [features] = load(RESNET)(tile[None])

    # From timm 1.0.32 with the same weights and tile.
    assert features.sum() == pytest.approx(91.7056, abs=0.01)
    assert features[[73, 450, 385, 398]] == pytest.approx(
        [2.5746, 1.6811, 1.6156, 1.5344], abs=1e-3
    )


def test_the_default_pools_the_early_blocks_of_the_same_weights(default):
    files = find_encoder(ENCODER)
    weights = resnet.read_weights(files)

    def conv(name, x):
        _, weight, bias, stride, _ = weights[name]
        return torch.conv2d(
            x, torch.tensor(weight), torch.tensor(bias), stride, weight.shape[2] // 2
        )

    def block(name, x, skip):
        return (conv(f"{name}.conv2", conv(f"{name}.conv1", x).relu()) + skip).relu()

    images = torch_models.normalised(HALF_SIZE, files.recipe)
    one = torch.max_pool2d(conv("conv1", images).relu(), 3, 2, 1)
    for name in ("layer1.0", "layer1.1"):
        one = block(name, one, one)
    two = block("layer2.0", one, conv("layer2.0.downsample.0", one))
    three = block("layer3.0", two, conv("layer3.0.downsample.0", two))
    pooled = [x.mean((2, 3)) for x in (one, two, three)]
    pooled += [x.std((2, 3), correction=0) for x in (two, three)]

    assert default["exact"].side_px == 112
    np.testing.assert_allclose(default["exact"](HALF_SIZE), torch.cat(pooled, 1), atol=2e-4)


def test_the_hashes_that_bags_and_models_store_never_change():
    assert [find_encoder(name).sha256[:32] for name in (RESNET, ENCODER)] == [
        "bb0c33cd3191a45e55e68aad5aec06c6",
        "8f719bbc972ad6a994a2cf78885f0d02",
    ]


@pytest.mark.parametrize(("name", "side"), [(RESNET, 100), (ENCODER, 16), (ENCODER, 112)])
def test_the_layers_for_cuda_give_the_same(name, side):
    files, tiles = find_encoder(name), synthetic_tiles(side)[:2]

    encoder = torch_models.torch_encoder(torch_models.network(files), files.recipe, "cpu", False)

    np.testing.assert_allclose(encoder(tiles), load(name)(tiles), atol=2e-4)


def test_a_gpu_that_cannot_be_used_falls_back_to_the_cpu(default, monkeypatch):
    def refuse(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available")

    monkeypatch.setattr(loading, "has_cuda", lambda: True)
    monkeypatch.setattr(nn.Module, "to", refuse)

    encoder = load(ENCODER, "fast")

    assert "no kernel image" in encoder.warning
    assert np.array_equal(encoder(HALF_SIZE), default["fast"](HALF_SIZE))


@pytest.mark.parametrize(("name", "least"), [(RESNET, 0.99), (ENCODER, 0.999)])
def test_int8_is_close_on_tiles_unlike_those_of_its_check(name, least):
    fast = load(name, "fast")
    tiles = np.ascontiguousarray(synthetic_tiles(fast.side_px)[..., [2, 1, 0]].swapaxes(1, 2))

    assert fast.arithmetic == "int8"
    assert cosine(fast(tiles), load(name)(tiles)).min() > least


def int8_weights(path):
    graph = onnx.load_from_string(int8.read(path).model).graph
    arrays = map(onnx.numpy_helper.to_array, graph.initializer)
    return [array.astype(int) for array in arrays if array.dtype == np.int8 and array.ndim > 1]


def test_no_int8_weights_can_saturate_a_processor_without_vnni(own_cache):
    load(ENCODER, "fast")
    weights = int8_weights(*own_cache.iterdir())

    assert len(weights) == 11
    assert max(np.abs(weight[:, ::2] + weight[:, 1::2]).max() for weight in weights) <= 128


@pytest.mark.parametrize("side", [32, 33])
def test_the_stems_windows(side):
    tiles = synthetic_tiles(side)

    found = resnet_int8.windows(tiles, EncoderRecipe("resnet18", mean=(0, 0, 0)))

    framed = np.pad(tiles, [(0, 0), (3, 3), (3, 3), (0, 0)])
    expected = np.lib.stride_tricks.sliding_window_view(framed, (7, 7, 3), (1, 2, 3))[:, ::2, ::2]
    assert np.array_equal(found[..., :147], expected.reshape(*expected.shape[:3], 147))


def test_rounding_errors_cancel_within_a_kernel():
    whole = resnet_int8._rounded(np.full((1, 1, 3, 3), 0.4))

    assert whole[0, 0].tolist() == [[0, 1, 0], [0, 0, 1], [1, 0, 1]]


@pytest.mark.parametrize("precision", ["fast", "exact"])
def test_a_tiles_features_do_not_depend_on_its_batch_or_thread(default, precision):
    encoder = default[precision]

    with ThreadPoolExecutor(3) as pool:
        alone = np.concatenate(list(pool.map(encoder, TILES[:, None])))

    assert np.array_equal(encoder(TILES[::-1])[::-1], alone)


def test_a_short_batch_is_filled_up():
    encoder = Encoder(lambda tiles: tiles[:, 0, 0] + np.float32(len(tiles)), step=3)

    assert np.array_equal(encoder(TILES), TILES[:, 0, 0] + 3.0)


def test_int8_is_built_once_and_again_if_its_cache_is_damaged(own_cache, monkeypatch):
    first = load(ENCODER, "fast")
    [path] = own_cache.iterdir()
    whole = path.read_bytes()
    with monkeypatch.context() as patch:
        patch.delattr(resnet_int8, "build")
        assert np.array_equal(load(ENCODER, "fast")(TILES), first(TILES))
    path.write_bytes(whole[:-5000] + bytes(5000))

    assert load(ENCODER, "fast").arithmetic == "int8"
    assert path.read_bytes() == whole


def test_inaccurate_int8_falls_back(default, monkeypatch):
    windows = resnet_int8.windows
    monkeypatch.setattr(resnet_int8, "windows", lambda tiles, recipe: windows(tiles // 2, recipe))

    encoder = load(ENCODER, "fast")

    assert "int8 is inaccurate here" in encoder.fallback
    assert np.array_equal(encoder(TILES), default["exact"](TILES))


def test_the_default_encoder_runs_without_torch(default):
    code = (
        "import sys, histonote.slides.extract, histonote.slides.encoders as e\n"
        f"e.load_encoder(e.find_encoder({ENCODER!r}), 'fast', 224)\n"
        "sys.exit('torch' in sys.modules)"
    )

    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


class Block(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        stride, self.norm = outputs // inputs, nn.InstanceNorm2d(outputs)
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        shortcut = [nn.Conv2d(inputs, outputs, 1, stride, bias=False), self.norm]
        self.downsample = nn.Sequential(*shortcut[: 2 * (stride > 1)])

    def forward(self, x):
        return (self.norm(self.conv2(self.norm(self.conv1(x)).relu())) + self.downsample(x)).relu()


@pytest.fixture(scope="module")
def simclr():
    """DSMIL's network with random weights: torchvision's parts in order, and a projection head."""
    torch.manual_seed(0)
    stem = [nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.InstanceNorm2d(64), nn.ReLU()]
    stages = [nn.Sequential(Block(max(64, n // 2), n), Block(n, n)) for n in (64, 128, 256, 512)]
    features = nn.Sequential(*stem, nn.MaxPool2d(3, 2, 1), *stages, nn.AdaptiveAvgPool2d(1))
    return nn.ModuleDict({"features": features, "l1": nn.Linear(2, 2), "l2": nn.Linear(2, 2)})


def test_the_simclr_checkpoint(simclr, tmp_path):
    torch.save({f"module.{k}": v for k, v in simclr.state_dict().items()}, tmp_path / "model.pth")
    source = find_encoder(str(tmp_path / "model.pth"))

    encoder = load_encoder(source, "fast", 224)

    expected = simclr.features(torch.from_numpy(TILES[:1]).permute(0, 3, 1, 2) / 255).flatten(1)
    np.testing.assert_allclose(encoder(TILES[:1]), expected.detach(), atol=1e-3)
    assert (source.recipe.mpp, encoder.fallback) == (1.0, "it has no int8 form")
    assert find_encoder(source.name) == source


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (
            lambda state: state.pop("features.5.0.downsample.0.weight"),
            "downsample.0.weight is miss",
        ),
        (lambda state: state.update({"features.1.bias": torch.ones(64)}), "does not belong"),
        (lambda state: state.update({"features.0.weight": torch.ones(2)}), "another shape"),
        (lambda state: state.update({"hook": print}), "could run code"),
    ],
)
def test_the_checkpoint_is_loaded_strictly(simclr, tmp_path, change, words):
    change(state := dict(simclr.state_dict()))
    torch.save(state, tmp_path / "model.pth")

    with pytest.raises(InputError, match=words):
        load(tmp_path / "model.pth")


def test_dinov2_by_name_and_as_a_named_entry():
    import transformers

    source = find_encoder("facebook/dinov2-small")
    model = transformers.AutoModel.from_pretrained(source.path)
    images = (TILES[:1] / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    expected = model(torch.tensor(images).permute(0, 3, 1, 2).float()).pooler_output.detach()

    for name in ("facebook/dinov2-small", f"phikon-v2={source.path}"):
        np.testing.assert_allclose(load(name)(TILES[:1]), expected, atol=1e-3)


def test_a_folder_brings_its_size_and_normalisation_and_needs_all_weights(tmp_path):
    import transformers

    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1])
    (model := transformers.ResNetModel(config).eval()).save_pretrained(tmp_path)
    settings = {"size": {"shortest_edge": 64}, "image_mean": 0.5, "image_std": [0.25] * 3}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(settings))
    images = (torch.from_numpy(tiles := synthetic_tiles(64)).permute(0, 3, 1, 2) / 255 - 0.5) * 4

    features = load(tmp_path, tile_px=64)(tiles)

    assert find_encoder(str(tmp_path)).recipe.tile_px == 64
    np.testing.assert_allclose(features, model(images).pooler_output.detach()[..., 0, 0], atol=1e-4)
    config.depths = [2]
    config.save_pretrained(tmp_path)
    with pytest.raises(InputError, match="its weights lack"):
        load(tmp_path)


def test_a_transformer_runs_in_int8_despite_huge_channels(tmp_path, own_cache, monkeypatch):
    import transformers

    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 256, "image_size": 32, "patch_size": 8}
    config = transformers.ViTConfig(
        **sizes, num_hidden_layers=2, num_attention_heads=2, initializer_range=0.08
    )
    model = transformers.ViTModel(config)
    for name, weight in model.named_parameters():
        if "layernorm_after.weight" in name:
            weight.data[3] = 200
        elif weight.shape == (256, 64):
            weight.data[:, 3] /= 200
    model.save_pretrained(folder := tmp_path / "vit")
    settings = {"size": 32, "image_mean": 0.5, "image_std": 0.5}
    (folder / "preprocessor_config.json").write_text(json.dumps(settings))
    tiles = np.ascontiguousarray(synthetic_tiles(48)[:, ::-1])
    exact, built = (load(folder, precision, 48)(tiles) for precision in ("exact", "fast"))
    monkeypatch.delattr(torch_models, "network")

    cached = load(folder, "fast", 48)

    assert (cached.arithmetic, cached(tiles[::-1])[::-1].tolist()) == ("int8", built.tolist())
    assert cosine(built, exact).min() > 0.995
    weights = int8_weights(*own_cache.iterdir())
    assert max(np.abs(weight[::2] + weight[1::2]).max() for weight in weights) <= 128


def test_gigapath_crops_its_tiles_where_uni_resizes():
    tile = np.pad(np.full((1, 224, 224, 3), 255, np.uint8), [(0, 0), (16, 16), (16, 16), (0, 0)])

    def whiteness(name):
        recipe = dataclasses.replace(ENTRIES[name].recipe, mean=(0,) * 3, deviation=(1,) * 3)
        exact = torch_models.normalised(tile, recipe).mean().item()
        assert onnx_models.prepared(tile, recipe, np.float32).mean() == pytest.approx(exact, 1e-3)
        return exact

    assert whiteness("gigapath") == pytest.approx(1)
    assert whiteness("uni") == pytest.approx((224 / 256) ** 2, abs=0.002)


def test_entries_are_found_by_their_repository_in_any_case():
    names = ["UNI", "hf-hub:paige-ai/Virchow2", "H-optimus", "facebook/dinov2-small"]

    assert list(map(entry_name, names)) == ["uni", "virchow2", "h-optimus-0", None]


def test_an_onnx_file_with_a_fixed_batch_and_size_and_its_own_metadata(tmp_path):
    metadata = {"mean": "[0.5, 0.5, 0]", "std": "0.5", "mpp": "2"}
    path = write_onnx(tmp_path / "e.onnx", (3, 3, 64, 64), onnx.TensorProto.FLOAT, **metadata)

    features = load(path)(np.full((4, 224, 224, 3), (255, 0, 51), np.uint8))

    np.testing.assert_allclose(features, [[1, -1, 0.4]] * 4, atol=1e-4)
    assert find_encoder(str(path)).recipe == EncoderRecipe(
        "onnx", (0.5, 0.5, 0), (0.5,) * 3, 2, 64, 64
    )


def write_external(path, location, in_node=False):
    """A model that multiplies its features by three numbers, which it reads from `location`."""
    model = onnx.load(write_onnx(path))
    gain = onnx.TensorProto(name="gain", dims=[3], data_type=onnx.TensorProto.FLOAT)
    gain.data_location = onnx.TensorProto.EXTERNAL
    gain.external_data.add(key="location", value=str(location))
    if in_node:
        model.graph.node.append(onnx.helper.make_node("Constant", [], ["gain"], value=gain))
    else:
        model.graph.initializer.append(gain)
    model.graph.node.append(onnx.helper.make_node("Mul", ["out", "gain"], ["scaled"]))
    model.graph.output[0].name = "scaled"
    path.write_bytes(model.SerializeToString())
    return path


@pytest.mark.parametrize("in_node", [False, True])
def test_an_onnx_files_data_is_part_of_its_identity(tmp_path, in_node):
    path, hashes = write_external(tmp_path / "e.onnx", "e.onnx.data", in_node), set()
    for gain in (1, 2):
        np.full(3, gain, np.float32).tofile(tmp_path / "e.onnx.data")
        hashes.add(find_encoder(str(path)).sha256)

    assert len(hashes) == 2
    assert load(path)(np.ones((1, 32, 32, 3), np.uint8)).tolist() == [[2, 2, 2]]


@pytest.mark.parametrize("in_node", [False, True])
@pytest.mark.parametrize("location", ["../private", "{}/private", "link", "below/data"])
def test_an_onnx_file_reads_no_other_file(tmp_path, location, in_node):
    (folder := tmp_path / "model").mkdir()
    (tmp_path / "private").write_bytes(bytes(12))
    (folder / "link").symlink_to(tmp_path / "private")
    path = write_external(folder / "e.onnx", location.format(tmp_path), in_node)

    with pytest.raises(InputError):
        find_encoder(str(path))


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("resnet", "not an encoder.*phikon"),
        ("simclr", "give their .pth file"),
        ("missing.onnx", "no such file"),
        ("text.onnx", "not an ONNX model"),
        ("grey.onnx", "not a batch of RGB images"),
        (".", "not a folder with model.safetensors"),
    ],
)
def test_what_is_no_encoder_is_explained(tmp_path, monkeypatch, name, words):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "text.onnx").write_text("not a model")
    write_onnx("grey.onnx", (1, 1, 64, 64))

    with pytest.raises(InputError, match=words):
        load(name)


def test_without_timm_the_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)
    (tmp_path / "pytorch_model.bin").touch()

    with pytest.raises(InputError, match=r"histonote\[timm\]"):
        load(f"uni={tmp_path}")
