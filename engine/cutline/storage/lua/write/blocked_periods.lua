-- Determines which periods of a write do not accept its rows. It is loaded only if a period is closed,
-- locked, being dropped or expired, or if the rows continue a checkpoint.
local shard = require("shard")
local periods = require("period")

local blocked_periods = {}
local request = shard.request
local action = ARGV[3]

-- Sets each period's `blocked_reason` to a false value, "closed" or "expired". Returns whether the caller
-- must first check for a drop or a lock that a crashed client may have left unfinished.
function blocked_periods.mark_blocked_periods(open_periods, sort_values)
  local needs_recovery, job = false, request.checkpoint and request.checkpoint[1]
  local skipped_periods = job and require("checkpoints").get_skipped_periods(job) or {}
  for _, period in ipairs(open_periods) do
    local state = period.state
    if request.expired and request.expired[period.name] then
      period.blocked_reason = "expired"
    elseif state.drop_cursor or (state.drop_plan and sort_values) then
      period.blocked_reason, needs_recovery = "expired", needs_recovery or sort_values
    elseif action == "ban" or action == "evict" then
      -- A restore verifies its player count when it finishes, and then evicts the banned players itself.
      period.blocked_reason = (state.closed == true or periods.is_restoring(state)) and "closed"
    elseif request.forced and action == "remove" and state.closed == true and not state.lock_owner then
      period.blocked_reason = false
    elseif state.closed and action ~= "erase" and action ~= "restore" then
      period.blocked_reason, needs_recovery =
        "closed", needs_recovery or (state.lock_owner and not request.locks_checked)
    end
    period.blocked_reason = period.blocked_reason or skipped_periods[period.name]
    period.checkpoint_position = job and require("checkpoints").get_position(period.key_prefix, job)
  end
  return needs_recovery
end

-- Returns the periods of `route` that accept `row`, those that are blocked, and whether any period already
-- has the row from an earlier run of the same load.
function blocked_periods.split_route(route, row)
  local accepting, blocked, is_duplicate = {}, {}, false
  for _, period in ipairs(route) do
    if period.checkpoint_position and request.checkpoint[2] + row <= period.checkpoint_position then
      is_duplicate = true
    elseif period.blocked_reason then
      blocked[#blocked + 1] = period
    else
      accepting[#accepting + 1] = period
    end
  end
  return accepting, blocked, is_duplicate
end

return blocked_periods
