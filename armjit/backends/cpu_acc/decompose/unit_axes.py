"""Elementwise layers between 1-D convolutions, in the four axes that those have.

A reader gives a 1-D convolution a row axis of extent 1, and drops it afterwards. Those reshapes cost nothing,
but the layers beyond them could not join the convolution's kernel.
"""

from armjit.backends.cpu_acc import registry
from armjit.backends.cpu_acc.decompose.parts import Parts
from armjit.backends.cpu_acc.lay_out.placement import same_elements
from armjit.backends.interface import FusionRole
from armjit.graph import Layer, Network, Tensor
from armjit.layers.reshaping import Reshaping
from armjit.tensors import Dims


def _before_reshape(x: Tensor) -> Tensor | None:
    layer = x.producer
    is_plain = isinstance(layer.operation, Reshaping) and layer.operation.built_in and not layer.activation
    return layer.inputs[0] if is_plain and same_elements(layer.inputs[0].info, x.info) else None


def _dropped_axis(image: Dims, shape: Dims) -> int | None:
    axes = range(4) if len(image) == 4 else ()
    return next((i for i in axes if image[i] == 1 and image[:i] + image[i + 1 :] == shape), None)


def _image_of(layer: Layer) -> Dims | None:
    """For an elementwise layer: the shape from which one of its operands has lost an axis."""
    if len(layer.outputs) != 1 or layer.outputs[0].info.rank != 3:
        return None
    images = [x.info.dims for x in map(_before_reshape, layer.inputs) if x]
    found = [image for image in images if _dropped_axis(image, layer.outputs[0].info.dims) is not None]
    return found[0] if found and registry.fusion_role(layer) is FusionRole.Elementwise else None


def has_any(network: Network) -> bool:
    return any(map(_image_of, network.layers))


def keep_unit_axes(network: Network) -> None:
    for layer in network.layers:
        if image := _image_of(layer):
            _lift(Parts(network, layer), image)
            continue
        middle = layer.outputs and _before_reshape(layer.outputs[0])
        if middle and (source := _before_reshape(middle)) and source.info == layer.outputs[0].info:
            network.replace(layer.outputs[0], source)
    network.prune()


def _lift(parts: Parts, image: Dims) -> None:
    layer, (y,) = parts.layer, parts.layer.outputs
    axis = _dropped_axis(image, y.info.dims)

    def lifted(x: Tensor) -> Tensor:
        dims = (1,) * (3 - len(x.info.dims)) + x.info.dims
        shape, source = (*dims[:axis], 1, *dims[axis:]), _before_reshape(x)
        return source if source and source.shape == shape else parts.reshape(x, shape)

    (result,) = parts.add_all(layer.operation, list(map(lifted, layer.inputs)), [y.info.with_shape(image)])
    result.producer.activation = layer.activation
    parts.network.replace(y, parts.reshape(result, y.info.dims))
