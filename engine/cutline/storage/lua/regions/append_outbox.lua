-- Records the rows that write_rows.lua applies in the outbox, for replication to the other regions.
local shard = require("shard")
local records = require("record")
local outbox = require("outbox")
local submit_log = require("submit_log")

local append_outbox = {}
local rules, request, action = shard.rules, shard.request, ARGV[3]
local is_sum, keys, keyed_count = rules.keep == "sum", request.keys, 0
local is_ordered_by_time = action == "submit" and rules.has_timestamps and rules.keep ~= "best"

-- Runs before the first row, and rounds `sort_values` in place. Returns a rejection reply, or nil.
function append_outbox.prepare_write(open_periods, sort_values)
  if action == "ban" or action == "erase" then
    -- Each is replicated as a single override, so it must be applied to all periods atomically.
    local common = require("common")
    if common.has_unopened_period(open_periods, {}) then
      return common.reject_request("periods")
    end
  end
  -- Increments that are rounded before they are added give the same total in any order.
  for row = 1, is_sum and sort_values and #sort_values or 0 do
    if sort_values[row] % 1 ~= 0 then
      sort_values[row] = tonumber(string.format(require("rules").rounding, sort_values[row])) + 0
    end
  end
end

-- Returns a timestamp later than that of `old_record`, for a write without an event time. Such a write must
-- win over the stored score even if the regions' clocks differ.
function append_outbox.get_later_timestamp(old_record, timestamp_us)
  if is_ordered_by_time then
    local _, old_timestamp_us = records.decode_tail(old_record)
    return old_timestamp_us < timestamp_us and timestamp_us or old_timestamp_us + 1
  end
  return timestamp_us
end

-- Replicates a record of which only the segment assignment has changed. Only a move needs its own override,
-- because submits and other overrides already carry the assignment.
function append_outbox.record_reassignment(period, encoded_id, record)
  outbox.capture_after_image(period, encoded_id, record)
  if action == "move" then
    require("overrides").create_override("values", encoded_id, period, record)
  end
end

-- Replicates a record of the assignments period. Assignments merge in any order, so it is sent as a write.
function append_outbox.record_assignment(period, encoded_id, record)
  outbox.capture_after_image(period, encoded_id, record)
  outbox.add_write(period, encoded_id, record, false)
end

local function record_override(period, encoded_id, old_record, record)
  if action == "evict" and not old_record then
    return
  end
  submit_log.discard_items(period, encoded_id)
  if old_record and is_sum then
    require("exact_totals").delete_total(period, encoded_id)
  end
  if action == "set" or action == "remove" then
    local override_record = (action == "set" or records.get_codes(old_record) ~= "")
      and (record or old_record)
    require("overrides").create_override(
      action,
      encoded_id,
      period,
      override_record,
      false,
      require("replication_progress").get_positions()
    )
  elseif action == "evict" then
    require("overrides").create_override("remove", encoded_id, period)
  end
end

-- Replicates the effect of one row on one period. `record` is the new record, or nil if the score has not
-- changed; `old_record` then already has the new assignment. The last three parameters are the submitted
-- values.
function append_outbox.record_change(
  period,
  row,
  encoded_id,
  old_record,
  record,
  sort_value,
  tiebreak,
  timestamp_us
)
  if record ~= nil and outbox.after_images then
    outbox.capture_after_image(period, encoded_id, record)
  end
  if record and not old_record then
    require("player_removal").record_entered_period(period, encoded_id)
  end
  if action ~= "submit" then
    return record_override(period, encoded_id, old_record, record)
  elseif is_sum then
    require("exact_totals").commit_total(period)
  end
  local key, key_name, key_second = keys and keys[row] or false, false, false
  if key then
    local counted_keys = require("counted_keys")
    key_name, keyed_count = counted_keys.get_name(key, period), keyed_count + 1
    key_second = counted_keys.add_local_use(key_name, math.floor(require("common").get_time_us() / 1e6))
    key = { key_second, key }
  end
  -- A submit that changes nothing is replicated too, because a concurrent override may replace the better
  -- score.
  local submitted_record = not is_sum and record
  if not submitted_record and shard.packed_segment_rules then
    submitted_record = records.encode_record(sort_value, tiebreak, timestamp_us, false, "")
    submitted_record =
      require("assignment_times").merge_records(submitted_record, record or old_record, false)
  end
  submitted_record = submitted_record or records.encode_record(sort_value, tiebreak, timestamp_us, false)
  local position = outbox.add_write(period, encoded_id, submitted_record, key)
  submit_log.add_item(
    period,
    encoded_id,
    outbox.region,
    position,
    sort_value,
    tiebreak,
    timestamp_us,
    key_name,
    key_second
  )
  shard.work = shard.work + 1
end

-- Runs after the last row. Creates the overrides for bans and erasures, and appends the outbox entry.
function append_outbox.finish_write(open_periods, encoded_ids, processed_count)
  if action == "ban" or action == "erase" then
    local exempt_periods = action == "ban" and { [""] = request.origin == "database" or nil } or request.scope
    for _, period in ipairs(action == "ban" and open_periods or {}) do
      exempt_periods[period.name] = period.blocked_reason == "closed" or nil
    end
    for row = 1, processed_count do
      require("overrides").create_override(action, encoded_ids[row], false, false, exempt_periods)
    end
  end
  if keyed_count > 0 then
    require("counted_keys").prune_keys(math.min(4 * keyed_count, 1000))
  end
  submit_log.flush_chunks()
  submit_log.enforce_limit(outbox.region, outbox.flush_entry())
end

return append_outbox
