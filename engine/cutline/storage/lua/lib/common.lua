-- Helpers that most scripts use, but that an ordinary write does not need to load.
local shard = require("shard")

-- The name under which segment assignments are stored as a period. See segment_assignments.lua.
local common = { ASSIGNMENTS_PERIOD = "segments:roster" }

-- Returns the owner of the lock that blocks all changes to the board, or false.
function common.get_board_lock_owner()
  return redis.call("HGET", shard.key_prefix .. "writers", "sealed")
end

-- Returns whether the shard stores a period that is neither in `open_periods` nor in the name set `ignored`.
function common.has_unopened_period(open_periods, ignored)
  local is_open = { [common.ASSIGNMENTS_PERIOD] = true }
  for _, period in ipairs(open_periods) do
    is_open[period.name] = true
  end
  for _, name in ipairs(redis.call("SMEMBERS", shard.key_prefix .. "periods")) do
    if not (is_open[name] or ignored[name]) then
      return true
    end
  end
  return false
end

function common.get_time_us()
  if not common.time_us then
    local time = redis.call("TIME")
    common.time_us = time[1] * 1e6 + time[2]
  end
  return common.time_us
end

function common.reject_request(status)
  return cmsgpack.pack({ status, {}, false })
end

-- Appends {kind, period, encoded id, sort value, tiebreak, timestamp, codes, times} to the journal, if the
-- board has one. Absent values are false.
function common.append_journal(...)
  if shard.rules.journal then
    redis.call("XADD", shard.key_prefix .. "journal", "*", "change", cmsgpack.pack({ ... }))
  end
end

return common
