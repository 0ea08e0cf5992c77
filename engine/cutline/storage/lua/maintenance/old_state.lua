-- Translates a period's state of format 1 or 2, whose fields had other names, into the current one.
-- storage/migrations/old_state.py does the same for clients.
local old_state = {}

-- stylua: ignore
local NAME_BY_OLD_NAME = {
  players = "player_count", fractions = "fraction_count", logged = "log_bytes", changes = "change_count",
  seal = "log_checksum", buckets = "bucket_count", tier = "tier_size", top = "top_cutoff",
  admit = "admission_cutoff", admit_member = "admission_member", trust = "exact_cutoff",
  trust_member = "exact_member", version = "top_version", touched = "touched_us", born = "incarnation",
  doomed = "drop_plan", dropping = "drop_cursor", holder = "lock_owner", restored = "restored_by",
  turn = "close_sequence", ruling = "close_override", outdated = "needs_migration", filled = "last_load",
  rebuild = "rebuild_cursor", refill = "refill_cursor", segment_refill = "segment_refill_cursor",
  extra = "extra_capacity", roster = "stores_assignments", fold = "format_1_compaction",
  widest = "max_bounds_width", bands = "band_count", retired = "retired_count", sampled = "sample_size",
  fed = "sketch_input_count",
}

-- Returns a copy of `fields` in which every key, also of a nested table, has its current name.
function old_state.rename_fields(fields)
  local renamed = {}
  for name, value in pairs(fields) do
    renamed[NAME_BY_OLD_NAME[name] or name] = type(value) == "table" and old_state.rename_fields(value)
      or value
  end
  return renamed
end

return old_state
