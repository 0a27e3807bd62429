"""The zoo's architectures, with seeded random weights. Needs torchvision, timm and transformers."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import timm
import torch
import torchvision
import transformers

Inputs = Callable[[int], list[Any]]
"""Makes a network's inputs for a batch size."""


class Wrapped(torch.nn.Module):  # type: ignore[misc]
    """Gives a model positional inputs and one output."""

    def __init__(self, model: Any, call: Callable[..., Any]) -> None:
        super().__init__()
        self.model, self.call = model, call

    def forward(self, *inputs: Any) -> Any:
        return self.call(self.model, *inputs)


@dataclass
class Network:
    model: Callable[[], Any]
    inputs: Inputs
    large_batch: int
    call: Callable[..., Any] = lambda model, x: model(x)

    def build(self) -> Any:
        """The network, with weights under which every layer counts and activations stay near 1."""
        torch.manual_seed(0)
        module = Wrapped(self.model(), self.call).eval().requires_grad_(False)
        for parameter in module.parameters():
            if parameter.min() == parameter.max():  # An exporter would drop or share these.
                parameter.add_(0.1 * torch.randn_like(parameter))
        norms = [m for m in module.modules() if isinstance(m, torch.nn.BatchNorm2d)]
        for norm in norms:
            # Without the shift and the floor, each layer would amplify rounding errors.
            norm.bias.add_(1)
            norm.train().momentum, norm.eps = 1, 1e-2
        module.cuda()(*[x.cuda() for x in self.inputs(4)])
        return module.cpu().eval()


def signals(*shape: int) -> Inputs:
    return lambda batch: [torch.randn(batch, *shape)]


def images(side: int) -> Inputs:
    return signals(3, side, side)


def tokens(length: int) -> Inputs:
    return lambda batch: [torch.randint(0, 30000, (batch, length))]


def padded_tokens(batch: int) -> list[Any]:
    ids = tokens(128)(batch)[0]
    mask = torch.ones_like(ids)
    mask[-1, 100:] = 0
    return [ids, mask]


def classifier(model: Callable[[], Any], large_batch: int = 32) -> Network:
    return Network(model, images(224), large_batch)


def from_config(architecture: Any, **settings: Any) -> Callable[[], Any]:
    return lambda: architecture(architecture.config_class(**settings))


def first_output(model: Any, x: Any) -> Any:
    return model(x)[0]


def masked_output(model: Any, ids: Any, mask: Any) -> Any:
    return model(input_ids=ids, attention_mask=mask)[0]


def detections(model: Any, image: Any) -> Any:
    """The scores and boxes of all anchors, before any is suppressed."""
    return torch.cat(list(model.head(list(model.backbone(image).values())).values()), -1)


vision = torchvision.models
gpt2 = from_config(transformers.GPT2Model, use_cache=False)
llama = from_config(
    transformers.LlamaModel,
    hidden_size=2048,
    intermediate_size=5632,
    num_hidden_layers=3,
    num_attention_heads=32,
    num_key_value_heads=4,
    use_cache=False,
)
whisper = from_config(transformers.WhisperModel, encoder_layers=6, decoder_layers=1)
fcos = partial(vision.detection.fcos_resnet50_fpn, weights_backbone=None)
deeplab = partial(vision.segmentation.deeplabv3_resnet50, weights_backbone=None)
segformer = from_config(transformers.SegformerForSemanticSegmentation, num_labels=19)
lstm = partial(torch.nn.LSTM, 80, 256, num_layers=2, bidirectional=True, batch_first=True)

# Those that PyTorch is slowest to compile come first.
NETWORKS = {
    "DenseNet-121": classifier(vision.densenet121),
    "Swin-T": classifier(partial(timm.create_model, "swin_tiny_patch4_window7_224")),
    "ResNet-50": classifier(vision.resnet50),
    "ResNeXt-50": classifier(vision.resnext50_32x4d),
    "RegNetY-3.2GF": classifier(vision.regnet_y_3_2gf),
    "MobileNetV3": classifier(vision.mobilenet_v3_large, 64),
    "EfficientNet-B0": classifier(partial(timm.create_model, "efficientnet_b0"), 64),
    "ConvNeXt-T": classifier(partial(timm.create_model, "convnext_tiny")),
    "ViT-B": classifier(partial(timm.create_model, "vit_base_patch16_224")),
    "FCOS": Network(fcos, images(512), 8, detections),
    "DeepLabV3": Network(deeplab, images(320), 8, lambda model, x: model(x)["out"]),
    "SegFormer-B0": Network(segformer, images(512), 8, first_output),
    "BERT-base": Network(from_config(transformers.BertModel), padded_tokens, 32, masked_output),
    "GPT-2": Network(gpt2, tokens(512), 8, first_output),
    "Llama": Network(llama, tokens(1024), 4, first_output),
    "Whisper": Network(lambda: whisper().encoder, signals(80, 3000), 8, first_output),
    "wav2vec2": Network(from_config(transformers.Wav2Vec2Model), signals(64000), 8, first_output),
    "LSTM": Network(lstm, signals(200, 80), 32, first_output),
}
