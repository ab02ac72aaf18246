-- Several processes in one file, as when ranks are merged. Each counts its own correlation ids and devices, and
-- an activity does not name its process.
-- Needs: chrome.activities, chrome.pids, raw_device_properties, raw_devices, raw_spans, raw_syncs, raw_warnings. Makes:
-- the activities' pid, and their device.

CREATE TABLE chrome.calls AS
SELECT pid, correlation, min(start_ns) AS start_ns FROM raw_spans WHERE kind = 'api' AND correlation IS NOT NULL GROUP BY ALL;

CREATE TABLE chrome.labels AS SELECT pid, coalesce(min(label), '') AS label FROM chrome.pids GROUP BY pid;

-- A process's section runs from its first event to the next process's first.
CREATE TABLE chrome.sections AS
SELECT pid, min(first_position) AS first_position, max(last_position) AS last_position,
    lead(min(first_position), 1, 1::BIGINT << 62) OVER (ORDER BY min(first_position)) AS next_position
FROM chrome.pids WHERE pid IN (SELECT pid FROM chrome.calls) GROUP BY pid;

CREATE TABLE chrome.layout AS
SELECT
    (SELECT count(*) > count(DISTINCT correlation) FROM chrome.calls) AS ids_collide,
    -- The ranks' files were joined end to end if no two sections overlap and each section has activities.
    (SELECT bool_and(last_position < next_position
        AND EXISTS (FROM chrome.activities WHERE position BETWEEN first_position AND next_position))
     FROM chrome.sections) AS is_joined,
    (SELECT count(DISTINCT (row_pid, device)) FROM chrome.activities) >= (SELECT count(*) FROM chrome.sections)
        AS has_row_each;

-- Likeness counts the characters that two labels share at their start and at their end, so that the device row `[TP01]
-- 0` is given to the process `[TP01] 737`.
CREATE MACRO chrome.shared_start(a, b) AS len([n FOR n IN range(1, len(a) + 1) IF left(a, n) = left(b, n)]);
CREATE TABLE chrome.likeness AS
SELECT r.pid AS row_pid, p.pid,
    chrome.shared_start(r.label, p.label) + chrome.shared_start(reverse(r.label), reverse(p.label)) AS likeness
FROM (FROM chrome.labels WHERE pid IN (SELECT row_pid FROM chrome.activities)) r,
    (FROM chrome.labels SEMI JOIN chrome.sections USING (pid)) p;

-- Activities with the same `together` are given to one process. They are grouped by section or by device row where the
-- file's layout allows that, and otherwise each activity stands alone.
CREATE TABLE chrome.grouped AS
SELECT a.*, CASE WHEN is_joined THEN s.pid END AS section,
    CASE WHEN ids_collide AND is_joined THEN hash(s.pid)
         WHEN ids_collide AND has_row_each THEN hash(row_pid, device)
         ELSE hash(position) END AS together,
    -- Twins are activities with the same correlation id and name. If nothing else decides, the n-th twin to start
    -- belongs to the n-th call with that id.
    row_number() OVER (twins ORDER BY start_ns, position) AS turn, count(*) OVER twins AS twins
FROM chrome.activities a ASOF LEFT JOIN chrome.sections s ON position >= first_position, chrome.layout
WINDOW twins AS (PARTITION BY correlation, name_id);

CREATE TABLE chrome.best AS
WITH calls AS (
    SELECT *, row_number() OVER (twins ORDER BY start_ns, pid) AS turn, count(*) OVER twins AS twins
    FROM chrome.calls WINDOW twins AS (PARTITION BY correlation)
),
fits AS (
    SELECT together, c.pid, bool_or(c.pid = section) AS in_section, max(likeness) AS likeness,
        count(*) FILTER (a.start_ns >= c.start_ns) AS after_launch, avg(abs(a.start_ns - c.start_ns)) AS latency_ns,
        count(*) = 1 AND bool_and(a.twins = c.twins AND a.turn = c.turn) AS in_turn
    FROM chrome.grouped a JOIN calls c USING (correlation)
    LEFT JOIN chrome.likeness l ON l.row_pid = a.row_pid AND l.pid = c.pid GROUP BY ALL
)
SELECT together, first(pid ORDER BY in_section DESC, likeness DESC, after_launch DESC, in_turn DESC, latency_ns, pid) AS pid
FROM fits GROUP BY together;

-- When the hosts run far ahead of their GPUs, every process fits every device row. If a process then gets no row, rows
-- and processes are paired in order, because ranks are started in turn.
UPDATE chrome.best b SET pid = p.pid
FROM (SELECT together, row_number() OVER (ORDER BY min(device), min(row_pid)) AS turn FROM chrome.grouped GROUP BY together) r
JOIN (SELECT pid, row_number() OVER (ORDER BY pid) AS turn FROM chrome.sections) p USING (turn)
WHERE b.together = r.together AND (SELECT ids_collide FROM chrome.layout)
    AND (SELECT count(*) = (SELECT count(*) FROM chrome.sections) AND count(DISTINCT pid) < count(*) FROM chrome.best);

CREATE TABLE chrome.owners AS
SELECT position, coalesce(b.pid, section, mode(b.pid) OVER (PARTITION BY row_pid, device)) AS pid
FROM chrome.grouped LEFT JOIN chrome.best b USING (together);

INSERT INTO raw_warnings
SELECT 'mixed_processes', 'The GPU events of several processes share a row and their ids, so each was given to a process '
    || 'by its time alone. The figures may be wrong. Give whyidle the folder with each rank''s own trace.'
FROM chrome.layout WHERE ids_collide AND NOT is_joined AND NOT has_row_each AND EXISTS (FROM chrome.activities);

UPDATE chrome.activities a SET pid = o.pid FROM chrome.owners o WHERE a.position = o.position;
-- Sync records name no process either. If ids collide they are dropped, and waits are found by their timing.
DELETE FROM raw_syncs WHERE (SELECT ids_collide FROM chrome.layout);

-- Two ranks' device 0 are two GPUs. The first rank's GPU keeps the number, and the others take the lowest free numbers.
CREATE TABLE chrome.renumbered AS
WITH gpus AS (
    SELECT device, if(ids_collide, pid, row_pid) AS owner,
        row_number() OVER (PARTITION BY device ORDER BY min(position)) AS claim
    FROM chrome.activities, chrome.layout GROUP BY device, owner
),
free AS (
    SELECT number::INTEGER AS number, row_number() OVER (ORDER BY number) AS turn
    FROM (SELECT unnest(range(count(*))) AS number FROM gpus) WHERE number NOT IN (SELECT device FROM gpus)
)
SELECT device, owner, number
FROM (SELECT *, row_number() OVER (ORDER BY claim, device) AS turn FROM gpus WHERE claim > 1) JOIN free USING (turn);

UPDATE chrome.activities a SET device = number FROM chrome.renumbered r, chrome.layout
WHERE a.device = r.device AND if(ids_collide, a.pid, a.row_pid) = owner;
DELETE FROM raw_devices WHERE device IN (SELECT number FROM chrome.renumbered);
INSERT INTO raw_devices SELECT number, name FROM raw_devices JOIN chrome.renumbered USING (device);
DELETE FROM raw_device_properties WHERE device IN (SELECT number FROM chrome.renumbered);
INSERT INTO raw_device_properties
SELECT p.* REPLACE (number AS device) FROM raw_device_properties p JOIN chrome.renumbered USING (device);
