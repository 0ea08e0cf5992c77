-- Reports the ranks of a write's rows after the write. A report is {{period}, {entry}, {shard counts},
-- {old entry}}: each row's period number (0 for none) and entry, each period's shard counts (see
-- rank_counts.lua), and the entry of the score that each row replaced.
-- An entry is false, the score's rank counts, or only its sort value if it lies outside the tier.
-- For one row outside the tier of the first period, write_rows.lua itself returns the sort value followed by
-- the shard counts.
local shard = require("shard")
local records = require("record")

local row_report = {}
local request = shard.request

-- `record` is the score's record if it has one, and `is_stored` says that it is still the player's.
local function build_entry(period, encoded_id, sort_value, record, is_stored, report)
  if
    sort_value
    and report ~= "sort_value"
    and (sort_value <= period.state.admission_cutoff or report == "members")
  then
    -- Without a record, this sorts behind every real member: the player's position in a tie is not stored.
    local member = record and require("member").build_member(encoded_id, record) or string.rep("\255", 300)
    return require("rank_counts").count_at_key(period, sort_value, member, record and is_stored)
  end
  period.needs_log_counts = period.needs_log_counts or (sort_value and report ~= "sort_value")
  return sort_value or false
end

function row_report.build_report(
  open_periods,
  encoded_ids,
  hashes,
  row_count,
  result,
  report,
  is_blocked,
  old_values
)
  local numbers, entries, shard_counts, old_entries = {}, {}, {}, {}
  local untracked_sort_values = type(result) == "table" and result[4] or {}
  for number, period in ipairs(open_periods) do
    period.number = number
  end
  for row = 1, row_count do
    local route = request.routes and request.routes[request.route_by_row[row]] or open_periods
    local period = is_blocked and require("blocked_periods").split_route(route, row)[1] or route[1]
    local state, encoded_id, entry, old_entry = period and period.state, encoded_ids[row], false, false
    if state and not state.repairing and not state.drop_cursor then
      local record = period.record_by_id and period.record_by_id[encoded_id]
      if record == nil then
        local key = period.row_key_offset and KEYS[period.row_key_offset + row]
          or require("buckets").get_key(period, hashes[row])
        record = require("record_store").get_record(key, encoded_id)
      end
      entry = build_entry(
        period,
        encoded_id,
        record and records.get_sort_value(record) or untracked_sort_values[row],
        record,
        true,
        report
      )
      local old_value = old_values[row]
      if type(old_value) == "number" then
        old_entry = build_entry(period, encoded_id, old_value, false, false, report)
      elseif type(old_value) == "string" and old_value ~= "" then
        old_entry =
          build_entry(period, encoded_id, records.get_sort_value(old_value), old_value, false, report)
      end
    end
    numbers[row], entries[row], old_entries[row] = period and period.number or 0, entry, old_entry
  end
  for number, period in ipairs(open_periods) do
    shard_counts[number] = { period.state.player_count, period.state.tier_size, false, false }
    if period.needs_log_counts then
      shard_counts[number][3], shard_counts[number][4] = require("log").read_missing_data(period)
    end
  end
  return { numbers, entries, shard_counts, old_entries }
end

return row_report
