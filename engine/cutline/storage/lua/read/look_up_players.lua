-- Looks up players whom plain commands cannot rank.
-- Request: periods (one), packed_ids, spare_splits, with_members.
-- Payload: {shard counts, {entry}}. An entry is false or the player's rank counts (see rank_counts.lua). For
-- a player outside the tier it is only the sort value, unless `with_members` is set.
local records = require("record")
local record_store = require("record_store")
local periods = require("period")
local rank_counts = require("rank_counts")

return periods.run_read(function(period, request)
  local encoded_ids, row_key_offset, state, entries =
    request.packed_ids[1], period.row_key_offset, period.state, {}
  local keys = row_key_offset and KEYS
    or require("buckets").locate_records(period, encoded_ids, request.spare_splits)
  if keys then
    row_key_offset = row_key_offset or 0
    for i = 1, #encoded_ids do
      local record = not state.drop_cursor
        and record_store.get_record(keys[row_key_offset + i], encoded_ids[i])
      local sort_value = record and records.get_sort_value(record)
      if sort_value and sort_value > state.admission_cutoff and not request.with_members then
        entries[i], period.needs_log_counts = sort_value, true
      else
        entries[i] = rank_counts.count_at_record(period, encoded_ids[i], record)
      end
    end
    return { rank_counts.get_shard_counts(period), entries }
  end
end)
