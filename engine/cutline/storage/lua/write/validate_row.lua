-- Checks one row of a write against bans, idempotency keys and blocked periods.
local shard = require("shard")

local validate_row = {}
local rules, keys, action = shard.rules, shard.request.keys, ARGV[3]
-- These actions also change the assignments period, so they run even if the row has no period.
local needs_no_period = action == "move" or (action == "erase" and shard.packed_segment_rules)

-- Returns a row handler that validates the row and then calls `change_row` of write_rows.lua.
function validate_row.wrap_row_handler(change_row, get_detailed_result, write)
  local encoded_ids, sort_values, has_bans, is_blocked, old_values = unpack(write, 1, 5)

  local function record_skipped(row, periods)
    for _, period in ipairs(periods) do
      table.insert(get_detailed_result()[5], { row, period.name })
    end
  end

  -- A score is rejected only if none of its periods accepts it. A removal is rejected if any of its periods
  -- is closed, because its result cannot report skipped periods.
  local function change_unblocked_periods(row, route, timestamp_us, event_time_us)
    local accepting, blocked, is_duplicate = require("blocked_periods").split_route(route, row)
    for _, period in ipairs(blocked) do
      if
        (sort_values and not accepting[1] and not is_duplicate)
        or (action == "remove" and period.blocked_reason == "closed")
      then
        return period.blocked_reason, period
      end
    end
    local reason, period
    if accepting[1] or needs_no_period then
      reason, period = change_row(row, accepting, #accepting, timestamp_us, event_time_us)
    elseif is_duplicate then
      get_detailed_result()[6] = get_detailed_result()[6] + 1
    end
    if sort_values and not reason then
      record_skipped(row, blocked)
    end
    return reason, period, blocked
  end

  return function(row, route, period_count, timestamp_us, event_time_us)
    local key, key_status, slot = keys and keys[row], nil, nil
    if key then
      key_status, slot = require("idempotency").check_key(key)
    end
    if action == "ban" then
      require("bans").add_ban(encoded_ids[row])
    end
    if has_bans and require("bans").is_banned(encoded_ids[row]) then
      return "banned"
    elseif key_status == "same" then
      if old_values then
        old_values[row] = ""
      end
      if old_values and not rules.track then
        get_detailed_result()[4][row] = sort_values[row]
      end
      return record_skipped(row, require("idempotency").get_skipped_periods(slot, route))
    elseif key_status or (period_count == 0 and not needs_no_period) then
      return key_status or (action ~= "ban" and "no period")
    elseif period_count > 1 and action == "set" and rules.keep == "sum" then
      return "which total"
    elseif action == "evict" and not require("bans").is_banned(encoded_ids[row]) then
      return nil
    end
    local reason, period, blocked
    if is_blocked then
      reason, period, blocked = change_unblocked_periods(row, route, timestamp_us, event_time_us)
    else
      reason, period = change_row(row, route, period_count, timestamp_us, event_time_us)
    end
    if key and not reason then
      require("idempotency").record_key(key, blocked or {})
    end
    return reason, period
  end
end

return validate_row
