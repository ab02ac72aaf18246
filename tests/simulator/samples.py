"""The files of sample_traces/, and the program behind each."""

from functools import partial

from tests.simulator import Machine, programs

DESKTOP = Machine(("Simulated small GPU",), "simulated-desktop", cuda=11080)
SERVER = Machine(("Simulated large GPU",), "simulated-server", cuda=12010, host_speed=0.8, gpu_speed=2)

SAMPLES = {
    "simulated_input_bound.json.gz": programs.image_training,
    "simulated_input_bound.sqlite": programs.image_training,
    "simulated_healthy.json.gz": partial(programs.image_training, workers=True),
    "simulated_two_machines_fast.json.gz": partial(programs.physics_network, False, DESKTOP),
    "simulated_two_machines_slow.json.gz": partial(programs.physics_network, True, SERVER),
    "simulated_tiny_model.json.gz": programs.tiny_model,
    "simulated_third_party.json.gz": programs.reinforcement_learning,
    "simulated_cpp_inference.sqlite": programs.cpp_inference,
    "simulated_keras_dqn.xplane.pb": programs.keras_dqn,
}
