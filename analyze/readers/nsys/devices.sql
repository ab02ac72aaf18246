-- Which GPU each device number is. A process counts those that CUDA_VISIBLE_DEVICES shows it, from 0.
-- Needs: nsys.copies, nsys.gpus, nsys.graphs, nsys.kernels, nsys.visible_gpus, raw_device_properties, raw_devices.
-- Makes: nsys.numbers, and rows of raw_devices and raw_device_properties.

-- If all processes number the GPUs alike, their numbers are kept. Otherwise the machine's numbers are used.
CREATE TABLE nsys.numbers AS
WITH working AS (
    SELECT DISTINCT nsys.pid(globalPid) AS pid
    FROM (SELECT globalPid FROM nsys.kernels UNION SELECT globalPid FROM nsys.copies UNION SELECT globalPid FROM nsys.graphs)
),
visible AS (
    SELECT pid, cudaId, min(gpuId) AS gpuId FROM nsys.visible_gpus
    WHERE pid IN (FROM working) OR NOT EXISTS (FROM working) GROUP BY ALL
),
agreement AS (
    SELECT count(DISTINCT (cudaId, gpuId)) = least(count(DISTINCT cudaId), count(DISTINCT gpuId)) AS agree FROM visible
)
SELECT pid, cudaId, gpuId, TRY_CAST(if(agree, cudaId, gpuId) AS INTEGER) AS number FROM visible, agreement;

-- Windows lists display adapters too; they have no multiprocessors. An older export has no list for each process, so
-- there each GPU keeps the one number that the export gives it.
CREATE TABLE nsys.usable_gpus AS
WITH computing AS (FROM nsys.gpus WHERE coalesce(smCount, 1) > 0)
SELECT DISTINCT number AS device, g.* FROM computing g JOIN nsys.numbers ON gpuId = id
UNION ALL
SELECT TRY_CAST(if((SELECT count(DISTINCT cuDevice) = count(*) FROM computing), cuDevice, id) AS INTEGER), *
FROM computing WHERE NOT EXISTS (FROM nsys.numbers);

INSERT INTO raw_devices SELECT device, name FROM nsys.usable_gpus;
INSERT INTO raw_device_properties BY NAME
SELECT device, TRY_CAST(computeMajor AS INTEGER) AS compute_major, TRY_CAST(computeMinor AS INTEGER) AS compute_minor,
    TRY_CAST(smCount AS INTEGER) AS multiprocessors, totalMemory AS memory_bytes
FROM nsys.usable_gpus WHERE smCount > 0;
