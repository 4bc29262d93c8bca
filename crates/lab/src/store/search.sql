-- Which campaigns a `Filter` lets through. An empty text lets all through. :held lists those that
-- a living process runs; any other that is marked as running was interrupted.
(:name = '' OR instr(lower(name), lower(:name)))
AND (:plan = '' OR plan = :plan)
AND (:state = '' OR :state = iif(
    state = 'running' AND id NOT IN (SELECT value FROM json_each(:held)), 'interrupted', state))
AND (:workload || :variant || :parameter || :tool = '' OR EXISTS (
    SELECT 1 FROM cases WHERE campaign = campaigns.id
    AND (:workload = '' OR workload = :workload)
    AND (:variant = '' OR variant = :variant)
    AND (:parameter = '' OR EXISTS (
        SELECT 1 FROM json_each(parameters) WHERE :parameter IN (key, key || '=' || value)))
    AND (:tool = '' OR EXISTS (SELECT 1 FROM runs WHERE "case" = cases.id AND tool = :tool))
))
