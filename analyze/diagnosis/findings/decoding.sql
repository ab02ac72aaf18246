-- The figures that the findings of decoding.py go by.
-- Needs: raw_inputs. Makes: nothing.

-- name: rows
-- The rows of each product with the commonest shape of weights, in the order of the calls.
WITH sizes AS (
    SELECT inputs_id, TRY_CAST(shapes AS BIGINT[][]) AS dims FROM (SELECT DISTINCT inputs_id, shapes FROM raw_inputs)
),
products AS (
    SELECT host_start_ns, if(name = 'aten::mm', 1, 2) AS first, dims[first][1] AS rows, dims[first + 1] AS weights
    FROM with_spans('raw_op_inputs') JOIN sizes USING (inputs_id)
    WHERE name IN ('aten::mm', 'aten::addmm') AND host_start_ns BETWEEN host_start() AND host_end() AND rows BETWEEN 1 AND 1e12
)
SELECT rows FROM products
WHERE weights = (SELECT weights FROM products GROUP BY weights ORDER BY count(*) DESC, weights LIMIT 1) ORDER BY host_start_ns;
