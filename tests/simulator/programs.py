"""Whole programs. Each has a fault, and an argument that removes it."""

from contextlib import ExitStack

from tests.simulator import MS, US, Machine, Simulator

TORCH_FUNCTION = "torch/utils/_device.py(74): __torch_function__"
MB = 1 << 20


def linear(sim, name, ns, host=8 * US):
    with sim.module(name, "torch/nn/modules/linear.py(124): forward"), sim.scope("op", "aten::linear"):
        sim.op("aten::addmm", ns, host=host, grad=("AddmmBackward0", [("aten::mm", ns)] * 2))


def conv_block(sim, number, ns):
    backward = ("ConvolutionBackward0", [("aten::convolution_backward", 2 * ns)])
    with (
        sim.module(f"Conv2d_{number}", "torch/nn/modules/conv.py(553): forward"),
        sim.scope("op", "aten::conv2d"),
    ):
        kernel = "sm80_xmma_fprop_implicit_gemm_tf32f32_tf32f32_f32_nhwckrsc_nchw"
        sim.op("aten::cudnn_convolution", ns, host=40 * US, grad=backward, kernel=kernel)
    with sim.module(f"ReLU_{number}", "torch/nn/modules/activation.py(132): forward"):
        sim.op("aten::relu", ns // 8, grad=("ReluBackward0", [("aten::threshold_backward", ns // 6)]))


def load_images(sim, workers):
    with sim.loader(workers):
        if workers:
            with sim.frame("queue.py(154): get"):
                sim.os_call("sem_wait", 120 * US)
            return
        with sim.frame("torch/utils/data/_utils/fetch.py(47): fetch"):
            for _ in range(8):
                with sim.frame("dataset.py(31): __getitem__"):
                    with sim.frame("dataset.py(18): read_image"):
                        sim.os_call("read", 700 * US)
                        sim.work(2600 * US, "decode_mcu", "libjpeg.so.8")
                    with sim.frame("dataset.py(24): augment"):
                        sim.work(1500 * US, "ImagingResampleHorizontal_8bpc", "_imaging.so")
            sim.op("aten::stack", host=400 * US)


def image_training(workers=False, steps=6, marked=True, machine=None):
    """A small CNN. Without workers, the loop decodes its own images while the GPU waits."""
    sim = Simulator(machine, seed=1, jitter=0.08)
    with sim.frame("train.py(71): <module>", "train.py(48): train"):
        for _ in range(steps):
            with sim.step(marked):
                load_images(sim, workers)
                sim.to_device(6 * MB, pinned=True)
                with sim.module("Net_0", "model.py(22): forward"):
                    for number, ns in enumerate((1500, 1200, 900, 700)):
                        conv_block(sim, number, ns * US)
                    linear(sim, "Linear_0", 150 * US)
                with sim.module("CrossEntropyLoss_0", "torch/nn/modules/loss.py(1292): forward"):
                    grad = ("NllLossBackward0", [("aten::nll_loss_backward", 20 * US)])
                    sim.op("aten::nll_loss_forward", 25 * US, grad=grad)
                sim.backward()
                with sim.optimizer("SGD"):
                    sim.op("aten::_foreach_mul_", 110 * US, host=30 * US)
                    sim.op("aten::_foreach_add_", 140 * US, host=30 * US)
    return sim


def physics_network(default_device, machine=None, steps=8):
    """Hundreds of tiny ops. torch.set_default_device sends each through a Python function."""
    sim = Simulator(machine, seed=2, jitter=0.08)

    def op(name, ns, **more):
        with ExitStack() as stack:
            if default_device:
                stack.enter_context(sim.frame(TORCH_FUNCTION))
                sim.spend(26 * US)
            sim.op(name, ns, **more)

    with sim.frame("burgers.py(58): <module>", "deepxde/model.py(660): _train_sgd"):
        for _ in range(steps):
            with sim.frame("deepxde/model.py(540): _train_step"):
                with sim.module("FNN_0", "deepxde/nn/pytorch/fnn.py(33): forward"):
                    for _ in range(5):
                        op("aten::addmm", 9 * US, grad=("AddmmBackward0", [("aten::mm", 9 * US)]))
                        op("aten::tanh", 4 * US, grad=("TanhBackward0", [("aten::tanh_backward", 4 * US)]))
                with sim.frame("burgers.py(17): pde"):
                    for name in ("mul", "add", "pow", "sub", "div") * 8:
                        op(f"aten::{name}", 3 * US)
                    op("aten::mean", 5 * US)
                sim.backward()
                with sim.optimizer():
                    for name in ("lerp_", "mul_", "addcmul_", "sqrt", "addcdiv_"):
                        op(f"aten::_foreach_{name}", 5 * US)
    return sim


def tiny_model(steps=40, kernel_ns=3 * US, item=True):
    """One linear layer, whose kernels are shorter than their launches, and .item() on every loss."""
    sim = Simulator(seed=3, jitter=0.08)
    with sim.frame("fit.py(30): <module>", "fit.py(14): train"):
        for _ in range(steps):
            linear(sim, "Linear_0", kernel_ns, host=22 * US)
            grad = ("MseLossBackward0", [("aten::mse_loss_backward", kernel_ns)])
            sim.op("aten::mse_loss", kernel_ns, kernel_ns, host=20 * US, grad=grad)
            sim.backward()
            with sim.optimizer("SGD"):
                sim.op("aten::_foreach_add_", kernel_ns, host=25 * US)
            if item:
                sim.item()
    return sim


def reinforcement_learning(environment_ns=9 * MS, steps=20):
    """A trainer that we did not write: each small policy call waits for a slow simulation."""
    sim = Simulator(seed=4, jitter=0.1)
    with sim.frame("learn.py(250): main", "trainer/controller.py(172): start_learning"):
        for _ in range(steps):
            with sim.frame("trainer/policy.py(118): get_action"):
                sim.to_device(4096)
                with sim.module("Actor_0", "trainer/networks.py(610): forward"):
                    for number in range(3):
                        with sim.module(f"Linear_{number}"):
                            sim.op("aten::addmm", 260 * US, host=20 * US)
                        sim.op("aten::tanh", 40 * US)
                sim.to_host(256)
            with sim.frame("envs/arena.py(88): step", "envs/physics.py(41): simulate"):
                sim.work(environment_ns)
    return sim


def cpp_inference(graph=False, passes=3):
    """libtorch inference through 200 small layers, from one thread."""
    sim = Simulator(seed=5, jitter=0.08)
    for _ in range(passes):
        with sim.range("forward"), ExitStack() as stack:
            if graph:
                stack.enter_context(sim.graph())
            for _ in range(200):
                sim.op("aten::addmm", 15 * US, host=20 * US)
        sim.to_host(4000)
    return sim


def keras_dqn(environment_ns=24 * MS, steps=12):
    """A Keras DQN with a NumPy environment, on a machine whose second GPU it never uses."""
    sim = Simulator(Machine(gpus=("Simulated GPU",) * 2), seed=6, jitter=0.1)
    with sim.frame("dqn.py(120): <module>", "dqn.py(84): train"):
        for _ in range(steps):
            with sim.frame("environment.py(37): step", "environment.py(52): update_grid"):
                sim.work(environment_ns)
            with (
                sim.frame("dqn.py(61): learn", "polymorphic_function.py(806): __call__"),
                sim.scope("op", "EagerExecute"),
            ):
                sim.memcpy("HtoD", 8192, pinned=True)
                with sim.scope("op", "ExecutorState::Process"):
                    for layer in ("dense", "dense_1", "dense_2"):
                        for kind in ("MatMul", "BiasAdd", "Relu"):
                            name = f"sequential/{layer}/{kind}:{kind}"
                            sim.op(name, 12 * US, host=20 * US, kernel=f"{kind}_GPU_DT_FLOAT_kernel")
                sim.memcpy("DtoH", 16, pinned=True)
                sim.stream_synchronize()
    return sim
