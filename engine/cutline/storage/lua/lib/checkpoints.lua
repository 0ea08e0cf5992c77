-- The progress of bulk loads. The shard's metadata hash has each job's *position*: the number of its rows
-- that have been processed. Each period also stores the position up to which it has accepted the rows, so a
-- job that restarts after a drop refills the dropped period without duplicating rows in the others.
local shard = require("shard")

local checkpoints = {}

-- Returns the position of `job`. `key_prefix` is that of the shard or of a period.
function checkpoints.get_position(key_prefix, job)
  return tonumber(redis.call("HGET", key_prefix .. "marks", job)) or 0
end

function checkpoints.set_position(key_prefix, job, position)
  -- Without the format, Redis 7.2 would store 100000000 as 1e+8.
  redis.call("HSET", key_prefix .. "marks", job, string.format("%d", position))
end

-- Returns a map from each period that was blocked for some row of this run to the reason.
function checkpoints.get_skipped_periods(job)
  return cmsgpack.unpack(
    redis.call("HGET", shard.key_prefix .. "marks", job .. ":passed") or cmsgpack.pack({})
  )
end

-- Excludes `period` from the rest of the run, even if it reopens, because its position would then hide a gap.
-- The next run restarts the job and fills the period.
function checkpoints.skip_period(job, period)
  local skipped_periods = checkpoints.get_skipped_periods(job)
  skipped_periods[period.name] = period.blocked_reason
  redis.call(
    "HSET",
    shard.key_prefix .. "marks",
    job .. ":passed",
    cmsgpack.pack(skipped_periods),
    job .. ":void",
    1
  )
end

function checkpoints.advance_positions(open_periods, job, position)
  checkpoints.set_position(shard.key_prefix, job, position)
  for _, period in ipairs(open_periods) do
    if period.blocked_reason and position > period.checkpoint_position then
      checkpoints.skip_period(job, period)
    elseif (period.stored_state or period.changed) and position > period.checkpoint_position then
      checkpoints.set_position(period.key_prefix, job, position)
    end
  end
end

-- Marks each job that wrote to a dropped period as invalid. With `rewind`, a running job is also stopped.
function checkpoints.invalidate_jobs(period, rewind)
  for _, job in ipairs(redis.call("HKEYS", period.key_prefix .. "marks")) do
    redis.call("HSET", shard.key_prefix .. "marks", job .. ":void", 1)
    if rewind then
      redis.call("HDEL", shard.key_prefix .. "marks", job)
    end
  end
  redis.call("UNLINK", period.key_prefix .. "marks")
end

return checkpoints
