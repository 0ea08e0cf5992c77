-- Applies the board's keep rule to one row and one player's score. It writes nothing.
local shard = require("shard")

local rules, action = shard.rules, ARGV[3]

--% if keep == "sum"
local function add_to_total(sort_value, old_sort_value, period, encoded_id)
  local MAX_EXACT_INTEGER = 2 ^ 53
  local rare_rules = (rules.has_gain_limit or sort_value % 1 ~= 0 or old_sort_value % 1 ~= 0)
    and require("rules")
  if rules.has_gain_limit and sort_value * rare_rules.sign > rare_rules.gain then
    return nil, "gain"
  -- Checked before adding, because 2^53 + 1 rounds back to 2^53.
  -- A write from another region was accepted there, and is never refused.
  elseif
    (sort_value > MAX_EXACT_INTEGER - old_sort_value or sort_value < -MAX_EXACT_INTEGER - old_sort_value)
    and not (rules.regions and shard.request.source)
  then
    return nil, "overflow"
  end
  local total = sort_value + old_sort_value
  --% if regions
  if rules.regions then
    total = require("exact_totals").add_to_total(sort_value, old_sort_value, period.name, encoded_id)
  end
  --% endif
  if not rules.regions and total % 1 ~= 0 then
    total = tonumber(string.format(rare_rules.rounding, total))
  end
  return total == 0 and 0 or total
end
--% endif

-- Returns the new sort value, timestamp and second metric; false if nothing changes; or nil and the reason
-- for a rejection. `old_record` is the stored record, if any. `event_time_us` is set if the caller gave the
-- timestamp. Events with times leave the same record in whatever order they arrive.
local function apply_keep_rule(
  sort_value,
  tiebreak,
  timestamp_us,
  event_time_us,
  old_sort_value,
  old_record,
  period,
  encoded_id
)
  local is_sum, is_best =
    rules.keep == "sum" and action == "submit", rules.keep == "best" and action == "submit"
  local is_exact_addition = is_sum and rules.regions and sort_value ~= 0
  if is_sum then
    local reason
    sort_value, reason = add_to_total(sort_value, old_sort_value or 0, period, encoded_id)
    if not sort_value then
      return nil, reason
    end
  end
  if (sort_value < rules.min_sort_value or sort_value > rules.max_sort_value) and action ~= "restore" then
    return nil, "limits"
  elseif not old_sort_value then
    return sort_value, timestamp_us, tiebreak
  elseif (is_best and sort_value > old_sort_value) or action == "insert" or action == "restore" then
    return false
  end
  -- Other regions merge a submit by its timestamp, so its own region must too.
  event_time_us = event_time_us or (rules.regions and action == "submit")
  -- An exact total changes even if the nearest double does not.
  local value_changes, old_tiebreak, old_timestamp_us =
    sort_value ~= old_sort_value or is_exact_addition, nil, nil
  if old_record and (event_time_us or tiebreak) then
    old_tiebreak, old_timestamp_us = require("record").decode_tail(old_record)
  end
  local is_late = event_time_us
    and old_timestamp_us
    and timestamp_us < old_timestamp_us
    and action == "submit"
  if
    rules.regions
    and event_time_us
    and timestamp_us == old_timestamp_us
    and action == "submit"
    and not is_best
  then
    -- The order of arrival differs from region to region, so at one instant the better event is the later.
    local by_sort_value = rules.keep == "latest" and sort_value ~= old_sort_value
    local by_tiebreak = not by_sort_value
      and tiebreak
      and require("order").is_bytes_less(tiebreak, old_tiebreak)
    is_late = not (by_sort_value and sort_value < old_sort_value or by_tiebreak)
  end
  local changes
  if rules.keep == "latest" then
    changes = not is_late
  elseif is_sum and is_late then
    -- A total is reached with the last event that added something, or if none did, with the first.
    if not require("record").is_plain_zero(old_record) then
      return value_changes and sort_value, old_timestamp_us, tiebreak and old_tiebreak
    end
    changes = true
  elseif value_changes then
    changes = true
  elseif tiebreak and old_record and tiebreak ~= old_tiebreak then
    changes = action == "set" or (is_best and require("order").is_bytes_less(tiebreak, old_tiebreak))
  elseif action == "set" then
    changes = event_time_us or (tiebreak and not old_record)
  else
    -- A best score is reached with its earliest event.
    changes = is_late
  end
  return changes and sort_value or false, timestamp_us, tiebreak
end

return apply_keep_rule
