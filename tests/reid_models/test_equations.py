"""Each model against a literal float64 reading of its equations, on the model's own weights."""

import math

import pytest
import timm
import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from torch import nn

from data_prep.errors import InputError
from reid_models.batch import DataConfig
from reid_models.models.base import Context
from reid_models.models.gaitset import GaitSet, GaitSetSize
from reid_models.models.mie_attention import BandAttention, make_attention
from reid_models.models.space_time import SpaceTimeTransformer
from reid_models.models.view_estimator import gait_weight
from tests.reid_models.cases import plan_for, with_floats

assert_close = torch.testing.assert_close


@pytest.fixture(autouse=True)
def _seeded_and_without_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def shaken(module):
    """Moves every weight off its start, where many are zero and would hide a mistake."""
    for parameter in module.double().eval().parameters():
        parameter += 0.05 * torch.randn_like(parameter)
    return module


def model_and_batch(case, dataset):
    plan = plan_for(case, dataset)
    return shaken(plan.initial_model()), with_floats(plan.batches().read(0, 0, 2), torch.float64)


def literal_aaoe(module, x, partitions):
    def scores(scorer, positions):  # (C, size)
        size = positions.shape[1]
        bands = [[i for i in range(size) if i * partitions // size == b] for b in range(partitions)]
        return [scorer(positions[:, b].mean(dim=1)).sigmoid()[0] for b in bands for _ in b]

    rows, columns = (
        scores(module.score_row, x.mean(dim=2)),
        scores(module.score_column, x.mean(dim=1)),
    )
    return torch.tensor([[row + column for column in columns] for row in rows], dtype=x.dtype)


@pytest.mark.parametrize("partitions", [1, 2, 3, 5])
def test_aaoe_with_any_number_of_partitions(partitions):
    module, x = shaken(BandAttention(6, 7, 5, partitions)), torch.randn(2, 6, 7, 5).double()
    assert_close(module(x)[1, 0], literal_aaoe(module, x[1], partitions))


def test_more_partitions_than_positions_are_refused():
    with pytest.raises(InputError, match=r"model\.partitions asks for 6 bands.* has 5"):
        BandAttention(6, 7, 5, 6)


@pytest.mark.parametrize("name", ["aaoe", "spatial", "cbam", "multi-head"])
def test_every_attention_starts_as_the_identity(name):
    x = torch.randn(2, 32, 8, 4)
    assert torch.equal(x * make_attention(name, x.shape[1:], 2)(x), x)


def test_mie_equation_3():
    for x in range(0, 181, 9):
        expected = 0.5 + x / 180 if x <= 90 else 1.5 - x / 180
        assert gait_weight(torch.tensor(x)).item() == pytest.approx(expected)


@pytest.mark.parametrize("integration", ["add", "multiply", "average", "concatenate"])
def test_mie_equations_1_to_4(integration, dataset):
    model, batch = model_and_batch(f"mie model.integration={integration}", dataset)

    def exchange(module, frames, gait, partitions):
        def combine(frame):
            if integration == "concatenate":
                return module.reduce(torch.cat([frame, gait]))
            return {"add": frame + gait, "multiply": frame * gait, "average": (frame + gait) / 2}[
                integration
            ]

        own = [f * literal_aaoe(module.for_appearance, combine(f), partitions) for f in frames]
        shared = sum(literal_aaoe(module.for_gait, combine(f), partitions) for f in frames)
        return torch.stack(own), gait * shared / len(frames)

    def layer2(branch, images):
        return branch.network.forward_intermediates((images - branch.mean) / branch.std, [2])[1][0]

    for clip, frames in enumerate(batch.frames):
        gei = batch.gei[clip : clip + 1]
        gait = layer2(model.gait, F.interpolate(gei, (128, 64), mode="bilinear"))[0]
        frames, gait = exchange(model.middle_exchange, layer2(model.appearance, frames), gait, 8)
        pooled = sum(model.appearance.to_layer4(frames)) / len(frames)  # equation 1
        (pooled,), gait = exchange(
            model.last_exchange, [pooled], model.gait.to_layer4(gait[None])[0], 2
        )
        x = (0, 45, 90)[model.view_estimator(gei).argmax()]
        weighted = 1 * pooled + (0.5 + x / 180) * gait  # equations 2 and 3
        stripes = torch.cat([weighted[:, row].mean(dim=1) for row in range(4)])
        assert_close(
            model(batch).features["triplet"][clip, 0], model.encoder(stripes)
        )  # equation 4


def test_mie_has_the_papers_autoencoder(dataset):
    model, _ = model_and_batch("mie", dataset)
    widths = [
        layer.out_features
        for layer in (*model.encoder, *model.decoder)
        if isinstance(layer, nn.Linear)
    ]
    assert widths == [64, 32, 16, 32, 64, model.encoder[0].in_features]


def test_gaitset_has_its_published_size():
    assert sum(p.numel() for p in GaitSet(GaitSetSize()).parameters()) == 2_594_592


def test_gaitset_is_its_description_and_ignores_order():
    model, silhouettes = GaitSet(GaitSetSize()).double(), torch.rand(2, 3, 1, 64, 44).double()

    def pair(stage, x):
        for layer in (stage.first, stage.second):
            x = F.leaky_relu(F.conv2d(x, layer.weight, padding="same"))
        return x

    one = F.max_pool2d(pair(model.frame_stages[0], silhouettes[1]), 2)
    two = F.max_pool2d(pair(model.frame_stages[1], one), 2)
    three = pair(model.frame_stages[2], two).amax(dim=0)
    mgp = F.max_pool2d(pair(model.global_stages[0], one.amax(dim=0)), 2) + two.amax(dim=0)
    mgp = pair(model.global_stages[1], mgp) + three
    strips = [s for x in (three, mgp) for count in (1, 2, 4, 8, 16) for s in x.chunk(count, dim=1)]
    pooled = [strip.mean(dim=(1, 2)) + strip.amax(dim=(1, 2)) for strip in strips]
    expected = torch.stack(
        [x @ weight for x, weight in zip(pooled, model.projections, strict=True)]
    )
    assert expected.shape == (62, 256)
    assert_close(model(silhouettes)[1], expected)
    assert_close(model(silhouettes[:, [2, 0, 1]])[1], expected)


def attend(q, k, v):
    return torch.softmax(q @ k.T / math.sqrt(q.shape[1]), dim=1) @ v


def literal_heads(norm, attention, z):
    q, k, v = (x.chunk(attention.num_heads, dim=1) for x in attention.qkv(norm(z)).chunk(3, dim=1))
    return (
        attention.proj(torch.cat(list(map(attend, q, k, v, strict=True)), dim=1)) + z
    )  # equations 2 to 7


def literal_transformer(module, frames):
    vit, mean, std = module.spatial.network, module.spatial.mean, module.spatial.std
    patches = F.unfold((frames - mean) / std, 16, stride=16).mT
    projection = vit.patch_embed.proj
    z = patches @ projection.weight.flatten(1).T + projection.bias  # equation 1
    z = z + vit.pos_embed[0, 1:] + module.time_positions
    summary = vit.cls_token[0] + vit.pos_embed[0, :1]
    for block, temporal in zip(vit.blocks, module.temporal, strict=True):
        for (norm, attention), axis in (((block.norm1, block.attn), 0), (temporal, 1)):
            groups = [
                literal_heads(norm, attention, torch.cat([summary, g])) for g in z.unbind(axis)
            ]
            summary = sum(group[:1] for group in groups) / len(groups)
            z = torch.stack([group[1:] for group in groups], dim=axis)
        summary, z = (block.mlp(block.norm2(x)) + x for x in (summary, z))  # equation 8
    return vit.norm(summary)[0], vit.norm(z).flatten(0, 1)  # equation 9


@pytest.mark.parametrize("token_learning", [True, False])
def test_mtla_equations_1_to_16_and_22_to_24(token_learning, dataset):
    model, batch = model_and_batch(f"mtla model.token_learning={token_learning}", dataset)

    def feed_forward(layer, x):
        hidden = (x @ layer.widen.weight.T + layer.widen.bias).clamp(min=0)
        return layer.norm(x + hidden @ layer.narrow.weight.T + layer.narrow.bias)

    def cross(layer, a, b):  # equation 22
        result = attend(a @ layer.query.weight.T, b @ layer.key.weight.T, b @ layer.value.weight.T)
        return result if token_learning else result.mean(dim=0, keepdim=True)

    frames = torch.lerp(0.5 * batch.frames[1] + 0.5 * 0.45, batch.frames[1], batch.masks[1])
    summary, v = literal_transformer(model.transformer, frames)
    g = e = model.to_width(model.gaitset(batch.silhouettes)[1])  # equation 10
    if token_learning:
        g = model.token_learner.tokens
        assert len(g) == len(v) == 2 * 8
        for layer in model.token_learner.layers:
            g = layer.after_cross(g + attend(g, e, e))  # equations 11 and 12
            g = layer.after_self(g + attend(g, g, g))  # 13 and 14
            g = feed_forward(layer.feed_forward, g)  # 15 and 16
    r = 0
    for layer in model.fusion.layers:
        r = layer.norm(
            cross(layer.read_gait, v + r, g + r) + cross(layer.read_appearance, g + r, v + r)
        )
        r = feed_forward(layer.feed_forward, r)  # equations 23 and 24

    outputs = model(batch)
    assert_close(outputs.embedding[1], r.mean(dim=0))
    assert_close([tokens[1] for tokens in outputs.tokens], [v, g])
    assert_close(outputs.logits["cross_entropy"][1], model.appearance_classifier(summary))
    assert_close(outputs.logits["gait_cross_entropy"][1], model.gait_classifier(g.mean(dim=0)))


def test_the_space_time_transformer_starts_as_the_vit_it_was_loaded_from(tmp_path):
    vit = timm.create_model("test_vit", img_size=(64, 32), num_classes=0).eval()
    save_file(vit.state_dict(), tmp_path / "vit.safetensors")
    context = Context(DataConfig(size=(64, 32), tracklet_length=3), 2, load_pretrained=True)
    module = SpaceTimeTransformer("test_vit", str(tmp_path / "vit.safetensors"), 6, context)
    image = torch.rand(1, 3, 64, 32)
    summary, patches = module(image[:, None].expand(-1, 3, -1, -1, -1))
    expected = vit.forward_features(module.spatial.normalise(image))
    assert_close((summary, patches[:, 8:16]), (expected[:, 0], expected[:, 1:]))
