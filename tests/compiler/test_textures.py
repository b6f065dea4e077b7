import numpy as np
import pytest

import mtc

SAMPLE = """__global__ void k(cudaTextureObject_t image, const float2* at, float* out) {
  out[threadIdx.x] = tex2D<float>(image, at[threadIdx.x].x, at[threadIdx.x].y);
}"""
IMAGE = np.random.default_rng(0).random((4, 8), np.float32)
# Odd multiples of 1/128: exact in the filter's eight bits, and on no texel's edge.
POINTS = np.float32(np.random.default_rng(1).integers(-150, 200, (512, 2)) * 2 + 1) / 128
MODES = {"wrap": "grid-wrap", "clamp": "nearest", "mirror": "reflect", "border": "grid-constant"}
EVERY_WAY = pytest.mark.parametrize(
    ("address", "filter"),
    [(address, filter) for address in MODES for filter in ("point", "linear")],
)


def sampled(image, **way):
    kernel = mtc.kernel(SAMPLE, block=len(POINTS), out={"out": len(POINTS)})
    return kernel(mtc.texture(image, normalized=True, **way), POINTS).result()


@EVERY_WAY
def test_sampling_matches_scipy(cpu_engine, address, filter):
    ndimage = pytest.importorskip("scipy.ndimage")
    indices = (POINTS[:, ::-1] * IMAGE.shape - 0.5).T
    expected = ndimage.map_coordinates(
        IMAGE, indices, order=filter == "linear", mode=MODES[address]
    )
    np.testing.assert_allclose(sampled(IMAGE, address=address, filter=filter), expected, atol=1e-6)


@pytest.mark.gpu
@EVERY_WAY
def test_sampling_matches_the_hardware(address, filter):
    import cupy
    from cupy.cuda import runtime, texture

    channels = texture.ChannelFormatDescriptor(32, 0, 0, 0, runtime.cudaChannelFormatKindFloat)
    array = texture.CUDAarray(channels, *IMAGE.shape[::-1])
    array.copy_from(IMAGE)
    image = texture.TextureObject(
        texture.ResourceDescriptor(runtime.cudaResourceTypeArray, cuArr=array),
        texture.TextureDescriptor(
            [getattr(runtime, f"cudaAddressMode{address.title()}")] * 2,
            getattr(runtime, f"cudaFilterMode{filter.title()}"),
            runtime.cudaReadModeElementType,
            normalizedCoords=1,
        ),
    )
    expected = cupy.zeros(len(POINTS), np.float32)
    raw = cupy.RawKernel('extern "C" ' + SAMPLE, "k")
    raw((1,), (len(POINTS),), (image, cupy.asarray(POINTS), expected))
    with mtc.Engine(gpus=1):
        ours = sampled(IMAGE, address=address, filter=filter)
    np.testing.assert_allclose(ours, expected.get(), atol=1 / 128)


def test_each_call_has_its_own_texture_references(engine):
    source = """
        texture<float, 3> unused;
        static texture<float, 3, cudaReadModeElementType> volume;
        namespace art {
        texture<uchar4, cudaTextureType2DLayered, cudaReadModeNormalizedFloat> film;
        }
        __device__ float green(int frame) { return tex2DLayered(art::film, 1, 0, frame).y; }
        __global__ void k(float* out) { *out = tex3D(volume, 3, 2, 1) + green(9); }
        int main() { cudaBindTexture(0, volume, 0); }"""
    film = np.zeros((2, 1, 2, 4), np.uint8)
    film[1, 0, 1, 1] = 51
    kernel = mtc.kernel(source, block=1, out={"out": ()}).partial(
        film=mtc.texture(film, channels=4)
    )
    volumes = [mtc.texture(np.arange(24.0).reshape(2, 3, 4) * n) for n in range(3)]
    np.testing.assert_allclose(kernel.map(volume=volumes).result(), [0.2, 23.2, 46.2], rtol=1e-6)


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (mtc.texture(IMAGE[0]), "another number of axes"),
        (mtc.texture(IMAGE.reshape(4, 4, 2), channels=2), "another number of channels"),
        (mtc.texture(IMAGE.astype("i4")), "can't be read as floats"),
    ],
)
def test_a_texture_of_the_wrong_kind_fails_its_call(cpu_engine, image, message):
    with pytest.raises(mtc.DeviceFault, match=message):
        mtc.kernel(SAMPLE, block=1, out={"out": 1})(image, POINTS).result()


@pytest.mark.parametrize("image", [IMAGE, np.zeros(64, np.uint8)])
def test_a_plain_array_is_no_texture(cpu_engine, image):
    with pytest.raises((TypeError, ValueError), match=r"from mtc\.texture"):
        mtc.kernel(SAMPLE, block=1, out={"out": 1})(image, POINTS)


@pytest.mark.parametrize(
    ("array", "options", "message"),
    [
        (np.arange(3), {}, "up to 32 bits, not int64"),
        (np.zeros((0, 2)), {}, r"shape \(0, 2\)"),
        (np.zeros((1, 1, 1, 1)), {}, "one to three axes"),
        (IMAGE, {"channels": 4}, "last axis"),
        (IMAGE, {"channels": 3}, "1, 2 or 4"),
        (IMAGE, {"address": "wrap"}, "normalized=True"),
        (IMAGE, {"address": ["clamp"]}, "one for each axis"),
        (IMAGE, {"filter": "cubic"}, "'linear'"),
    ],
)
def test_bad_textures(array, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mtc.texture(array, **options)
