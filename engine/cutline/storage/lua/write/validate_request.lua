-- Checks the preconditions of a whole write. write_rows.lua skips it for an ordinary write.
local shard = require("shard")
local common = require("common")
local periods = require("period")
local writers = require("writers")

local validate_request = {}
local rules, request, action = shard.rules, shard.request, ARGV[3]

-- Returns whether `period` has ended and may be older than `retain` keeps.
local function may_be_expired(period)
  return request.ended_periods
    and request.ended_periods[period.name]
    and (
      shard.cleanup_due
      or not period.stored_state and (require("rules").retain or redis.call("HGET", writers.key, "expired"))
    )
end

-- Returns a rejection reply or a false value, and whether some period may not accept some row. `status` and
-- `result` are from writers.check_write.
function validate_request.check_request(open_periods, hashes, sort_values, status, result)
  local checkpoint, needs_retention_check, is_blocked =
    request.checkpoint, false, request.expired or request.checkpoint
  for _, period in ipairs(open_periods) do
    local state = period.state
    local declared = period.row_key_offset
      or require("buckets").are_declared(period, hashes, request.spare_splits or 0)
    if periods.is_outdated(period) then
      return periods.build_reply("outdated", open_periods)
    elseif not declared or (state.rebuild_cursor and not period.assumptions[3]) then
      return periods.build_reply("stale_keys", open_periods)
    end
    needs_retention_check = needs_retention_check or may_be_expired(period)
    is_blocked = is_blocked or state.closed or state.drop_cursor or state.drop_plan
  end
  local needs_recovery = is_blocked
    and require("blocked_periods").mark_blocked_periods(open_periods, sort_values)
  is_blocked = false
  for _, period in ipairs(open_periods) do
    is_blocked = is_blocked
      or period.blocked_reason
      or (checkpoint and period.checkpoint_position > checkpoint[2])
  end
  for _, route in ipairs(request.routes or {}) do
    for step, index in ipairs(route) do
      route[step] = open_periods[index]
    end
  end

  -- Neither a full journal nor a board lock may prevent an erasure or an eviction.
  local is_mandatory_removal = action == "erase" or action == "evict"
  local journal, rejection = not is_mandatory_removal and action ~= "ban" and rules.journal, nil
  if status ~= "new" then
    rejection = not (status == "resent" and result) and "expired"
  elseif writers.board_lock_owner and not is_mandatory_removal then
    rejection = request.locks_checked and "board_locked" or "interrupted"
  elseif needs_retention_check then
    rejection = "retention_unchecked"
  elseif needs_recovery then
    rejection = "interrupted"
  elseif journal and redis.call("XLEN", shard.key_prefix .. "journal") >= journal then
    rejection = "journal"
  elseif
    checkpoint and require("checkpoints").get_position(shard.key_prefix, checkpoint[1]) ~= checkpoint[2]
  then
    rejection = "position_conflict"
  end
  return rejection and common.reject_request(rejection), is_blocked
end

return validate_request
