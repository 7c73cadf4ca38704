"""PostgreSQL's own functions that use no table, sequence or lock. All others may use anything."""

_BY_TOPIC = {
    "aggregates and windows": """
        any_value array_agg avg bit_and bit_or bit_xor bool_and bool_or corr count covar_pop
        covar_samp cume_dist dense_rank every first_value lag last_value lead max min mode
        nth_value ntile percent_rank percentile_cont percentile_disc range_agg rank row_number
        stddev stddev_pop stddev_samp string_agg sum var_pop var_samp variance""",
    "numbers": """
        abs acos asin atan atan2 cbrt ceil ceiling cos degrees div exp floor gcd lcm ln log log10
        mod pi pow power radians random round scale setseed sign sin sqrt tan trunc width_bucket""",
    "text": """
        ascii bit_length btrim char_length character_length chr concat concat_ws convert_from
        convert_to decode encode format hashtext hashtextextended initcap is_normalized left length
        like_escape lower lpad ltrim md5 normalize octet_length overlay position quote_ident
        quote_literal quote_nullable regexp_count regexp_like regexp_match regexp_matches
        regexp_replace regexp_split_to_array regexp_split_to_table regexp_substr repeat replace
        reverse right rpad rtrim sha224 sha256 sha384 sha512 similar_to_escape split_part
        starts_with string_to_array string_to_table strpos substr substring to_char to_hex
        to_number translate upper""",
    "text search": """
        phraseto_tsquery plainto_tsquery setweight to_tsquery to_tsvector ts_headline ts_rank
        ts_rank_cd websearch_to_tsquery""",
    "time": """
        age clock_timestamp current_date current_time current_timestamp date_bin date_part
        date_trunc extract isfinite justify_days justify_hours justify_interval localtime
        localtimestamp make_date make_interval make_time make_timestamp make_timestamptz now
        overlaps pg_sleep pg_sleep_for statement_timestamp timezone to_date to_timestamp
        transaction_timestamp""",
    "arrays and ranges": """
        array_append array_cat array_dims array_fill array_length array_lower array_ndims
        array_position array_positions array_prepend array_remove array_replace array_to_string
        array_upper cardinality daterange generate_series generate_subscripts int4range int8range
        isempty lower_inc lower_inf numrange tsrange tstzrange unnest upper_inc upper_inf""",
    "JSON": """
        array_to_json jsonb_insert jsonb_path_exists jsonb_path_match jsonb_path_query
        jsonb_path_query_array jsonb_path_query_first jsonb_pretty jsonb_set row_to_json to_json
        to_jsonb""",
    "casts": """
        bool bpchar date float4 float8 int2 int4 int8 interval name numeric text time timestamp
        timestamptz timetz varchar""",
    "the session": """
        current_database current_schema current_schemas current_setting currval gen_random_uuid
        lastval num_nonnulls num_nulls pg_backend_pid pg_typeof set_config version""",
}
_FOR_JSON_AND_JSONB = """
    agg array_elements array_elements_text array_length build_array build_object each each_text
    extract_path extract_path_text object object_agg object_keys populate_record
    populate_recordset strip_nulls to_record to_recordset typeof"""

SELF_CONTAINED = frozenset(
    [name for names in _BY_TOPIC.values() for name in names.split()]
    + [f"{kind}_{name}" for kind in ("json", "jsonb") for name in _FOR_JSON_AND_JSONB.split()]
)
