-- Which framework and which trainer the program uses, as far as the trace shows.
-- Needs: frames, labels, raw_devices, raw_facts, raw_functions, raw_modules, raw_source_lines, threads,
-- work_names. Makes: nothing.

-- name: recognise
WITH seen AS (
    SELECT coalesce(path || ': ' || function, name) AS name FROM labels LEFT JOIN frames USING (label_id)
    UNION ALL SELECT name FROM work_names
    UNION ALL SELECT 'thread ' || name FROM threads
    UNION ALL SELECT 'framework ' || value FROM raw_facts WHERE key = 'machine.framework'
    UNION ALL SELECT 'os ' || value FROM raw_facts WHERE key = 'machine.os'
    UNION ALL SELECT 'python ' || value FROM raw_facts WHERE key = 'machine.python'
    UNION ALL SELECT 'gc ' || value FROM raw_facts WHERE key = 'machine.python.automatic_gc'
    UNION ALL SELECT 'imports ' || root FROM raw_modules
    UNION ALL SELECT 'runs ' || name FROM raw_functions
    UNION ALL SELECT 'line ' || text FROM raw_source_lines
    UNION ALL SELECT 'own ' || function FROM frames JOIN labels USING (label_id) WHERE role = 'user'
    UNION ALL SELECT 'gpu ' || name FROM raw_devices
    UNION ALL SELECT 'format ' || value FROM raw_facts WHERE key = 'format'
),
signs (name, pattern) AS (VALUES
    ('torch', '^(framework|format) torch|^aten::|at::native::'),
    ('jax', '^framework jax|^PjitFunction\(|^PJRT_|^jax/|^(pxla|pjit)\.py: |^TSL:Pjit|XlaModule:#hlo_module=jit'),
    ('tensorflow', '^framework tensorflow|^format (xplane|xla-json)|^tensorflow/|tensorflow::'),
    -- libtorch has the same ops and kernels as torch, so it takes more to show that there is Python.
    ('python', '^framework |^format (torch|xplane|xla-json|samples)|^thread (python|pt_main|pt_data)|\.py: |^(Optimizer\.|nn\.Module: |enumerate\(|ProfilerStep#)'),
    ('vllm', '^vllm/|\bvllm::|^execute_(context|new)_\d'),
    ('generate', '^transformers/generation/utils\.py: (generate|_sample|_beam_search|greedy_search|sample)$'),
    ('hf_trainer', '^transformers/trainer\.py: '),
    ('lightning', '^(lightning/pytorch|pytorch_lightning)/|^\[pl\]\[|^\[Strategy\]'),
    ('compiled', '^Torch-Compiled Region|^CompiledFunction(Backward)?$|^## Call Compiled|^triton_(poi|red|per)_'),
    ('graphed', '^(cuda|hip|cu)GraphLaunch'),
    ('ops', '^aten::'),
    ('trains', '^Optimizer\.step#|AccumulateGrad$|^\w+Backward\d*$'),
    ('runs_backward', '^torch/autograd/__init__\.py: backward$'),
    ('takes_gradient', '^torch/autograd/(__init__\.py: grad|functional\.py: (jacobian|hessian))$'),
    ('derivative_in_loss', '\wBackwardBackward\d*$'),
    ('environments', '^(imports )?(gym|gymnasium|stable_baselines3|mlagents_envs|envpool|dm_env|pettingzoo)/'
        || '|^(own|runs) .*(rollout|episode)|^line .*\benv\w*\.step\(|^own \w*Env\w*\.step$'),
    ('indexed_dataset', '\.py: (\w+\.)?__getitems?__$'),
    ('manual_gc', '^gc off'),
    ('linux', '^os Linux'),
    ('before_3_14', '^python 3\.(\d|1[0-3])\.'),
    ('os', '^os '),
    ('windows', '^os .*(Windows|WSL|[Mm]icrosoft)'),
    -- Windows has neither these libraries nor a display driver for these GPUs.
    ('server', '^[nr]ccl|^hip[A-Z]|^gpu .*\b([AH][18]00|G?H200|H20|G?B200|V100|MI\d+X?)\b')
)
SELECT s.name FROM signs s, (SELECT string_agg(name, chr(10)) AS lines FROM seen) WHERE regexp_matches(lines, '(?m)' || pattern);
