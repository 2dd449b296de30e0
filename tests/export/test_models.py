"""The networks and the selection of descriptors, apart from training."""

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from scipy import stats

from edge import EdgeError
from edge.features import NAMES
from edge_export.models.capsule_networks import HEADS, AttnCaps, ConvCaps, GraphCaps, PrimaryCaps, SpectralCaps
from edge_export.models.capsules import squash
from edge_export.models.catalogue import INPUTS, RESNET_WEIGHTS, Design
from edge_export.models.cnn3d import Cnn3D
from edge_export.models.projections import Whitening
from edge_export.models.resnet import ResNet50
from edge_export.training.selection import as_in_the_paper, select


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_cnn3d_is_the_papers_network_on_the_cube():
    network, pixels = Cnn3D(2), 255 * torch.rand(1, 1, 128, 128)
    assert sum(weights.numel() for weights in network.parameters()) == 7_429_442
    cube = ((pixels - pixels.mean()) / pixels.std(correction=0))[:, :, None].repeat(1, 1, 10, 1, 1)
    for layer in (network.first, network.second):
        cube = torch.nn.functional.max_pool3d(layer(cube).relu(), 2)
    assert cube.shape == (1, 64, 1, 30, 30)
    torch.testing.assert_close(network(pixels), network.dense(cube))


def test_convcaps_is_a_convolution():
    head, features = ConvCaps(64, 2), torch.randn(3, 64)
    convolved = torch.nn.functional.conv1d(features[:, None], head.project.weight[:, None], head.project.bias, 8)
    torch.testing.assert_close(head.primary(features), squash(convolved.transpose(1, 2)))


def test_spectralcaps_routes_fourier_magnitudes():
    head, features = SpectralCaps(64, 2), torch.randn(3, 64)
    spectra = torch.fft.rfft(PrimaryCaps.primary(head, features), norm="ortho").abs()
    torch.testing.assert_close(head.primary(features), spectra, atol=1e-3, rtol=0)


def test_graphcaps_updates_a_capsule_from_its_neighbours_only():
    head, features = GraphCaps(64, 2), torch.randn(1, 64)
    before = head.primary(features)
    head.project.bias.data[:8] += 1
    assert (head.primary(features) != before).any(2)[0].nonzero().flatten().tolist() == [0, 1, 7]


def test_attncaps_follows_the_vote_that_fits_its_query_best():
    head, features = AttnCaps(64, 2), torch.randn(1, 64)
    head.queries.data *= 1e5
    votes = 4 * head.classes.votes(head.primary(features))[0]
    best = (votes * head.queries).sum(-1).argmax(0)
    torch.testing.assert_close(head(features)[0], squash(votes[best, [0, 1]]))


@pytest.mark.parametrize("name", HEADS)
def test_every_weight_of_a_head_learns(name):
    head = HEADS[name](128, 3)
    capsules = head(torch.cat([torch.randn(3, 128), torch.zeros(1, 128)]))
    assert capsules.shape == (4, 3, 8)
    capsules.sum().backward()
    assert all(weights.grad.isfinite().all() and weights.grad.any() for weights in head.parameters())


def test_resnet50_gets_its_pretrained_weights_by_name():
    network = ResNet50(0, 2)
    try:
        network.load_pretrained(RESNET_WEIGHTS)
    except EdgeError as error:
        pytest.skip(f"the hub is out of reach: {error}")
    published = timm.create_model("resnet50.a1_in1k", pretrained=True)
    torch.testing.assert_close(network.backbone.layer4.state_dict(), published.layer4.state_dict())


def test_resnet50_refuses_missing_or_other_weights(tmp_path):
    network = ResNet50(0, 2)
    with pytest.raises(EdgeError, match="cannot load ResNet50's weights"):
        network.load_pretrained(str(tmp_path))
    safetensors.torch.save_file({"conv1.weight": torch.zeros(64, 3, 7, 7)}, tmp_path / "model.safetensors")
    with pytest.raises(EdgeError, match="cannot load ResNet50's weights"):
        network.load_pretrained(str(tmp_path))


def test_whitening_shrinks_drift_and_survives_tiny_and_constant_descriptors():
    rng = np.random.default_rng(0)
    part, light = rng.normal(size=(50, 1)), 3 * rng.normal(size=(50, 20))
    views = np.stack([1e-20 * (light + part), 100 + light, np.ones_like(light)], -1).astype(np.float32)
    whitening = Whitening(3)
    whitening.fit(views)
    whitened = whitening(torch.from_numpy(views))
    assert whitened.mean(1).var(0).sum() > 2 * whitened.var(1).mean(0).sum()
    assert whitening(torch.full((1, 3), 1e30)).isfinite().all()


def test_the_papers_selection_drops_the_redundant_and_the_insignificant():
    rng = np.random.default_rng(0)
    defective = np.arange(400) % 2 == 1
    telling = rng.normal(size=(400, 14)) + defective[:, None]
    echoes = stats.zscore(telling) + 0.1 * rng.normal(size=telling.shape)
    idle = rng.normal(size=(200, 20)).repeat(2, axis=0)
    chosen = as_in_the_paper(np.hstack([telling, echoes, idle, np.ones((400, 1))]), defective)
    assert chosen.max() < 28
    assert len(set(chosen % 14)) == 10


def test_the_default_selection_leaves_out_what_drift_moves():
    rng = np.random.default_rng(0)
    drift = np.where(np.arange(len(NAMES)) < 15, 0.1, 4) * rng.normal(size=(60, 20, len(NAMES)))
    views = rng.normal(size=(60, 1, len(NAMES))) + drift
    assert select("stable", views, np.arange(60) < 30) == NAMES[:15]
    assert set(select("stable-paper", views, np.arange(60) < 30)) < set(NAMES[:15])


def test_lists_of_models():
    assert [str(design) for design in Design.listed("svm:pca, convcaps,svm:pca")] == ["svm:pca", "convcaps:descriptors"]
    assert [design.model for design in Design.listed("all")] == list(INPUTS)
    assert {design.model for design in Design.listed("all", "both")} == set(HEADS)
    with pytest.raises(EdgeError, match="no model 'svn'"):
        Design.listed("rf,svn")
    with pytest.raises(EdgeError, match="does not take the input 'sound'"):
        Design.listed("all:sound")
