"""The instance picker: harmless when it is added, and able to choose one of two like objects."""

import torch
from torch.testing import assert_close

from modeling_paml.boxes import rasterize
from modeling_paml.grid_instance_picker import InstancePicker
from modeling_paml.grid_losses import dense_loss
from paml.training.task import with_settings
from support import squares, tiny_model, tiny_processor


def with_picker(model):
    return with_settings(model, {"use_instance_picker": True}, "", ("instance_picker.",)).eval()


def test_adding_it_to_a_trained_model_changes_no_box():
    model, inputs = tiny_model(use_anchors=True), tiny_processor()(squares(0)[0], ["a dog", "red"])
    assert torch.equal(with_picker(model)(**inputs).pred_boxes, model(**inputs).pred_boxes)


def test_the_seed_is_the_best_cell_that_is_not_padding():
    picker = with_picker(tiny_model()).instance_picker
    dense_map, mask = torch.arange(16.0).expand(2, -1), torch.arange(16) < torch.tensor([[16], [8]])
    _, seed = picker.redraw(dense_map, *torch.randn(2, 2, 16, 16), mask)
    assert seed.nonzero().tolist() == [[0, 15], [1, 7]]


def test_a_box_is_trained_only_where_the_seed_lies_in_it():
    model = with_picker(tiny_model(use_anchors=True))
    inputs = tiny_processor(do_pad=False)(squares(0)[0], ["a dog"])
    row, column = divmod(int(model(**inputs).similarity.argmax()), 4)
    for shift, is_trained in ((0, True), (2, False)):
        model.zero_grad()
        box = [((column + shift) % 4 + 0.5) / 4, (row + 0.5) / 4, 0.2, 0.2]
        model(**inputs, labels=torch.tensor([box])).loss.backward()
        assert model.decoder.box_head[-1].bias.grad.any() == is_trained
        assert model.discriminative_encoder.match_text.weight.grad.any()


def test_it_learns_to_keep_the_seeds_object_of_two_that_look_the_same():
    torch.manual_seed(0)
    picker = InstancePicker(8)
    picker.shape.data.zero_(), picker.output.data.zero_()
    optimizer = torch.optim.Adam(picker.parameters(), 1e-2)
    objects = rasterize(torch.tensor([[0.25, 0.5, 0.25, 0.5], [0.75, 0.5, 0.25, 0.5]]), 8)
    both = objects.sum(0)
    for _ in range(80):
        dense_map = 6 * both - 3 + torch.randn(16, 64) / 5
        features = both[:, None].expand(16, -1, 8)
        found, seed = picker.redraw(dense_map, features, features, None)
        wanted = objects[(seed @ objects.T).argmax(-1)]
        optimizer.zero_grad()
        dense_loss(found, wanted, None).mean().backward()
        optimizer.step()
    assert_close((found > 0).float(), wanted)
